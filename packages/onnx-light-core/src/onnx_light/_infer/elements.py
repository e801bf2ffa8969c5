"""The contents of the short tensors that shape arithmetic works on."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeAlias

from .._base.dtypes import DType
from .._graph import Dim, Node, Value
from .._graph.dims import exact_quotient, never_negative, product

Elements: TypeAlias = tuple[Dim | None, ...]

LONGEST = 64
DTYPES = frozenset([DType.INT64, DType.BOOL])


def elements_of(value: Value) -> Elements:
    """Of an integer scalar or vector, None for each unknown one. Raises if even its length is unknown."""
    if value.elements is not None:
        return value.elements
    (length,) = (1,) if value.shape == () else value.shape or ()
    if not isinstance(length, int) or length > LONGEST:
        raise ValueError("not a short vector")
    if value.constant is not None and value.constant.dtype.kind in "iub":
        return tuple(int(item) for item in value.constant.flat)
    return (None,) * length


def integers_of(value: Value) -> list[int]:
    """Raises unless all are known."""
    return [operator.index(item) for item in elements_of(value)]  # type: ignore[arg-type]


def _quotient(a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if a >= 0 and b > 0 else None
    return exact_quotient(a, b) if isinstance(b, int) else None


def _equal(a: Dim, b: Dim) -> int | None:
    if a == b:
        return 1
    return 0 if never_negative(a - b - 1) or never_negative(b - a - 1) else None


def _pointwise(function: Callable[..., Dim | None]) -> Callable[[Node], Elements]:
    def rule(node: Node) -> Elements:
        columns = [elements_of(node.input(i)) for i in range(len(node.inputs))]
        length = len(elements_of(node.outputs[0]))
        rows = zip(*(column * length if len(column) == 1 else column for column in columns), strict=True)
        return tuple(None if None in row else function(*row) for row in rows)

    return rule


def _same(node: Node) -> Elements:
    return elements_of(node.input(0))


def _shape(node: Node) -> Elements:
    shape = node.input(0).shape
    if shape is None:
        raise ValueError("the rank is unknown")
    return shape[node.attributes.get("start") : node.attributes.get("end")]


def _slice(node: Node) -> Elements:
    (start,), (end,), (step,) = (
        node.attributes.get(name) or (integers_of(value) if (value := node.optional(index)) else [1])
        for name, index in (("starts", 1), ("ends", 2), ("steps", 4))
    )
    if step < 0:
        raise ValueError("ONNX and Python clamp a backward slice differently")
    return _same(node)[start:end:step]


RULES: dict[str, Callable[[Node], Elements]] = {
    "Shape": _shape,
    "Size": lambda node: (product(_shape(node)),),  # type: ignore[arg-type]
    **dict.fromkeys(["Identity", "Reshape", "Squeeze", "Unsqueeze"], _same),
    "Cast": lambda node: _same(node) if node.outputs[0].dtype == DType.INT64 else (),
    "Gather": lambda node: tuple(_same(node)[i] for i in integers_of(node.input(1))),
    "Concat": lambda node: tuple(
        item for i in range(len(node.inputs)) for item in elements_of(node.input(i))
    ),
    "Slice": _slice,
    "ConstantOfShape": lambda node: (
        (int(node.attributes["value"].item()),) * len(elements_of(node.outputs[0]))
    ),
    "Add": _pointwise(operator.add),
    "Sub": _pointwise(operator.sub),
    "Mul": _pointwise(operator.mul),
    "Div": _pointwise(_quotient),
    "Equal": _pointwise(_equal),
    "Where": _pointwise(lambda condition, a, b: a if condition else b),
}
