"""What ONNX's operator definitions say about a node's operands."""

from __future__ import annotations

import functools

from .._base.dtypes import DType
from .._base.errors import ModelError
from .._graph import Node
from .._graph.definitions import Definition

# These bound the memory of `_checked`, which lives as long as the process.
_MOST_REMEMBERED = 64
_LONGEST_REMEMBERED = 16


@functools.lru_cache(maxsize=4096)
def _checked(domain: str, op_type: str, opset: int) -> dict[tuple[object, ...], list[DType]]:
    """Holds the output types, by input types, captures and output count that have passed the checks."""
    return {}


def checked_dtypes(node: Node, declared: Definition) -> list[DType]:
    """Returns the output types that follow from the inputs', and UNDEFINED for the others.

    It raises ModelError if the node does not suit the definition.
    """
    for name in declared.required_attributes:
        if name not in node.attributes:
            raise ModelError(f"{node} lacks the attribute {name!r}, which is required")
    key = *[value and value.dtype for value in node.inputs], node.captures, len(node.outputs)
    checked = _checked(node.domain, node.op_type, node.opset)
    dtypes = checked.get(key)
    if dtypes is None:
        _check_counts(node, declared)
        dtypes = _output_dtypes(node, declared)
        if len(checked) < _MOST_REMEMBERED and len(key) < _LONGEST_REMEMBERED:
            checked[key] = dtypes
    return dtypes


def _check_counts(node: Node, declared: Definition) -> None:
    count = len(node.inputs) - node.captures
    if count > declared.max_inputs:
        raise ModelError(f"{node} takes at most {declared.max_inputs} inputs, and has {count}")
    if len(node.outputs) > declared.max_outputs:
        raise ModelError(f"{node} gives at most {declared.max_outputs} outputs, and has {len(node.outputs)}")
    for index in declared.required_inputs:
        if index >= count or node.inputs[index] is None:
            raise ModelError(f"{node} lacks input {index}, which is required")


def _output_dtypes(node: Node, declared: Definition) -> list[DType]:
    bound: dict[str | None, DType] = {}
    for index, value in enumerate(node.inputs[: len(node.inputs) - node.captures]):
        variable = declared.inputs[min(index, len(declared.inputs) - 1)]
        if value is None or not value.dtype or variable is None or variable in declared.fixed:
            continue
        if bound.setdefault(variable, value.dtype) != value.dtype:
            raise ModelError(
                f"{node} needs inputs of one type, and has {bound[variable].name} and {value.dtype.name}"
            )
    bound.update((variable, DType(code)) for variable, code in declared.fixed.items())
    last = len(declared.outputs) - 1
    return [bound.get(declared.outputs[min(i, last)], DType.UNDEFINED) for i in range(len(node.outputs))]
