"""What ONNX's operator definitions say about a node's operands."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.dtypes import DType
from .._base.errors import ModelError
from .._graph import Graph, Node

_MOST_SETTLED = 64
_KINDS: dict[str, tuple[Any, Any]] = {
    "INT": (int, None),
    "FLOAT": (float | int, None),
    "STRING": (str, None),
    "TENSOR": (np.ndarray, None),
    "GRAPH": (Graph, None),
    "INTS": (list, int),
    "FLOATS": (list, float | int),
    "STRINGS": (list, str),
}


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
    attributes: dict[str, str]
    required_attributes: tuple[str, ...]
    settled: dict[tuple[object, ...], list[DType]]
    """The output types, by input types, captures and output count that have passed the checks."""


@functools.lru_cache(maxsize=4096)
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    from onnx import defs

    try:
        schema: Any = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    inputs, outputs, attributes = schema.inputs, schema.outputs, schema.attributes  # each read copies them
    fixed: dict[str | None, DType] = {}
    for formal in {formal.type_str: formal for formal in (*inputs, *outputs)}.values():
        (only, *others) = formal.types
        if not others and only.startswith("tensor("):
            fixed[formal.type_str] = DType.__members__.get(only[7:-1].upper(), DType.UNDEFINED)
    optional = defs.OpSchema.FormalParameterOption.Optional
    return Signature(
        tuple(formal.type_str if formal.is_homogeneous else None for formal in inputs),
        tuple(formal.type_str if formal.is_homogeneous else None for formal in outputs),
        fixed,
        tuple(i for i, formal in enumerate(inputs[: schema.min_input]) if formal.option != optional),
        schema.max_input,
        schema.max_output,
        {name: attribute.type.name for name, attribute in attributes.items()},
        tuple(name for name, attribute in attributes.items() if attribute.required),
        {},
    )


def checked_dtypes(node: Node, declared: Signature) -> list[DType]:
    """The output types that follow from the inputs', UNDEFINED for the others. Raises ModelError."""
    key = *[value and value.dtype for value in node.inputs], node.captures, len(node.outputs)
    dtypes = declared.settled.get(key)
    if dtypes is None:
        _check_counts(node, declared)
    _check_attributes(node, declared)
    if dtypes is None:
        dtypes = _output_dtypes(node, declared)
        if len(declared.settled) < _MOST_SETTLED and len(key) < 16:
            declared.settled[key] = dtypes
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


def _check_attributes(node: Node, declared: Signature) -> None:
    for name in declared.required_attributes:
        if name not in node.attributes:
            raise ModelError(f"{node} lacks the attribute {name!r}, which is required")
    for name, value in node.attributes.items():
        outer, inner = _KINDS.get(declared.attributes.get(name, ""), (object, None))
        if not isinstance(value, outer) or (inner and value and not isinstance(value[0], inner)):
            raise ModelError(f"{node}: attribute {name!r} must be {declared.attributes[name]}")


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
