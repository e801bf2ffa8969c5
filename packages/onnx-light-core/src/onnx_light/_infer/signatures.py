"""What ONNX's operator definitions say about a node's operands."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from .._base.dtypes import DType
from .._base.errors import ModelError
from .._graph import Node
from .._graph.attributes import onnx_definition

# These bound the memory of `Signature.checked`, which lives as long as the process.
_MOST_REMEMBERED = 64
_LONGEST_REMEMBERED = 16


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str | None, ...]
    """Type variables. The last one repeats, and is None if its repeats may differ."""
    outputs: tuple[str | None, ...]
    fixed: dict[str | None, DType]
    """The variables that allow one type only."""
    required_inputs: tuple[int, ...]
    max_inputs: int
    max_outputs: int
    required_attributes: tuple[str, ...]
    checked: dict[tuple[object, ...], list[DType]] = field(default_factory=dict)
    """The output types, by input types, captures and output count that have passed the checks."""


@functools.lru_cache(maxsize=4096)
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    """Returns None if ONNX does not define the operator at this opset."""
    definition = onnx_definition(domain, op_type, opset)
    if definition is None:
        return None
    inputs, outputs = definition.inputs, definition.outputs  # Each read of these makes a copy.
    fixed: dict[str | None, DType] = {}
    for formal in {formal.type_str: formal for formal in (*inputs, *outputs)}.values():
        (only, *others) = formal.types
        if not others and only.startswith("tensor("):
            name = only.removeprefix("tensor(").removesuffix(")").upper()
            fixed[formal.type_str] = DType.__members__.get(name, DType.UNDEFINED)
    leading = inputs[: definition.min_input]
    return Signature(
        inputs=tuple(formal.type_str if formal.is_homogeneous else None for formal in inputs),
        outputs=tuple(formal.type_str if formal.is_homogeneous else None for formal in outputs),
        fixed=fixed,
        required_inputs=tuple(i for i, formal in enumerate(leading) if formal.option.name != "Optional"),
        max_inputs=definition.max_input,
        max_outputs=definition.max_output,
        required_attributes=tuple(name for name, formal in definition.attributes.items() if formal.required),
    )


def checked_dtypes(node: Node, declared: Signature) -> list[DType]:
    """Returns the output types that follow from the inputs', and UNDEFINED for the others.

    It raises ModelError if the node does not suit the definition.
    """
    for name in declared.required_attributes:
        if name not in node.attributes:
            raise ModelError(f"{node} lacks the attribute {name!r}, which is required")
    key = *[value and value.dtype for value in node.inputs], node.captures, len(node.outputs)
    dtypes = declared.checked.get(key)
    if dtypes is None:
        _check_counts(node, declared)
        dtypes = _output_dtypes(node, declared)
        if len(declared.checked) < _MOST_REMEMBERED and len(key) < _LONGEST_REMEMBERED:
            declared.checked[key] = dtypes
    return dtypes


def _check_counts(node: Node, declared: Signature) -> None:
    count = len(node.inputs) - node.captures
    if count > declared.max_inputs:
        raise ModelError(f"{node} takes at most {declared.max_inputs} inputs, and has {count}")
    if len(node.outputs) > declared.max_outputs:
        raise ModelError(f"{node} gives at most {declared.max_outputs} outputs, and has {len(node.outputs)}")
    for index in declared.required_inputs:
        if index >= count or node.inputs[index] is None:
            raise ModelError(f"{node} lacks input {index}, which is required")


def _output_dtypes(node: Node, declared: Signature) -> list[DType]:
    bound: dict[str | None, DType] = {}
    for index, value in enumerate(node.inputs[: len(node.inputs) - node.captures]):
        variable = declared.inputs[min(index, len(declared.inputs) - 1)]
        if value is None or not value.dtype or variable is None or variable in declared.fixed:
            continue
        if bound.setdefault(variable, value.dtype) != value.dtype:
            raise ModelError(
                f"{node} needs inputs of one type, and has {bound[variable].name} and {value.dtype.name}"
            )
    bound |= declared.fixed
    last = len(declared.outputs) - 1
    return [bound.get(declared.outputs[min(i, last)], DType.UNDEFINED) for i in range(len(node.outputs))]
