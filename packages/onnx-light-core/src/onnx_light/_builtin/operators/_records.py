"""How a family's file declares the record of a standard operator, and what shape rules share.

A shape rule takes a node and returns a shape, with None for each size that it cannot tell. It raises if it
cannot tell the rank. What it does tell must hold in every run that succeeds, also where a symbolic size turns
out as 0 or 1.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._base.dtypes import Array, DType
from ..._contract.schema import CANNOT_TELL, OutputType, Schema
from ..._graph import Dim, Node, Shape, Value
from ..._graph.definitions import definition
from ..._graph.dims import broadcast, exact_quotient, never_negative
from ..._infer.elements import Elements, elements_of

PartialShape: TypeAlias = Sequence[Dim | None]
ShapeRule: TypeAlias = Callable[[Node], PartialShape]

Op: TypeAlias = Callable[..., Value]
"""An expansion makes its nodes with this: `op(op_type, *inputs, **attributes)`."""

RECORDS: dict[tuple[str, str], list[Schema]] = {}


def record(
    op_types: str | Sequence[str],
    shape: ShapeRule | None = None,
    *,
    shapes: Callable[[Node], Sequence[PartialShape | None]] | None = None,
    dtype: Callable[[Node], int] | None = None,
    domain: str = "",
    **fields: Any,
) -> None:
    """Declares the record of an operator, or of several that are alike.

    `shape` is the rule for the first output, and `shapes` the one for an operator with several. `dtype` gives
    the first output's type where ONNX's definition leaves it open. The other fields are those of `Schema`.
    """

    def infer(node: Node) -> list[OutputType]:
        if definition(node.domain, node.op_type, node.opset) is None:
            return []  # The operator is newer than the opset, so its attributes have no defaults.
        found: Sequence[PartialShape | None] = [None]
        try:
            if shapes is not None:
                found = shapes(node)
            elif shape is not None:
                found = [shape(node)]
        except CANNOT_TELL:
            pass
        types: list[OutputType] = [(DType.UNDEFINED, each) for each in found]
        if dtype is not None:
            types[0] = DType(dtype(node)), found[0]
        return types

    for op_type in [op_types] if isinstance(op_types, str) else op_types:
        RECORDS.setdefault((domain, op_type), []).append(Schema(op_type, domain, infer, **fields))


def input_shape(node: Node, index: int = 0) -> Shape:
    """Returns the shape of an input. It is also the rule for a result that is shaped as the first input."""
    shape = node.input(index).shape
    if shape is None:
        raise ValueError("the rank is unknown")
    return shape


def broadcast_shape(node: Node) -> PartialShape:
    """The rule for a result that has the shape to which all inputs broadcast."""
    return broadcast(*[input_shape(node, index) for index in range(len(node.inputs))])


def known_integers(value: Value) -> list[int]:
    """Returns the elements of an integer scalar or vector, and raises unless all are known numbers."""
    return [operator.index(item) for item in elements_of(value)]  # type: ignore[arg-type]


def known_argument(node: Node, attribute: str, index: int) -> list[int]:
    """Returns the integers that early opsets give as an attribute and later ones as an input, or []."""
    if attribute in node.attributes:
        return list(node.attributes[attribute])
    value = node.optional(index)
    return [] if value is None else known_integers(value)


def given_sizes(node: Node, index: int) -> list[Dim | None]:
    """Returns the sizes that an input holds, with None for each that is unknown or might be negative."""
    return [
        dim if dim is not None and never_negative(dim) else None for dim in elements_of(node.input(index))
    ]


def dtype_attribute(name: str, default: DType | None = None) -> Callable[[Node], int]:
    """Makes the rule for a type that an attribute names. Without a default, it is the first input's."""
    return lambda node: node.attributes.get(name) or default or node.input(0).dtype


def sizes_of(node: Node, index: int, rank: int) -> list[Dim | None]:
    """Returns the sizes of an input that must have this rank, with None for each if its shape is unknown."""
    shape = node.input(index).shape
    if shape is None:
        return [None] * rank
    if len(shape) != rank:
        raise ValueError(f"input {index} must have rank {rank}")
    return list(shape)


def given_size(node: Node, index: int) -> Dim | None:
    """Returns the one size that an input holds, or None if it is unknown."""
    try:
        (size,) = given_sizes(node, index)
    except ValueError:
        return None
    return size


def unknown_sizes(node: Node) -> list[Dim | None]:
    """The rule for a result that has the first input's rank, and sizes that are not known."""
    return [None] * len(input_shape(node))


def scalar_shape(node: Node) -> PartialShape:
    return ()


def times(dim: Dim | None, factor: Dim | None) -> Dim | None:
    return None if dim is None or factor is None else dim * factor


def quotient(dim: Dim | None, divisor: int) -> Dim | None:
    """Returns the quotient if the division is known to leave no remainder, and otherwise None."""
    return None if dim is None else exact_quotient(dim, divisor)


def shared_sizes(shapes: Sequence[PartialShape]) -> list[Dim | None]:
    """Returns the sizes that hold for whichever of these shapes a value turns out to have."""
    return [column[0] if len(set(column)) == 1 else None for column in zip(*shapes, strict=True)]


def same_elements(node: Node) -> Elements:
    """The rule for a shape tensor that holds the first input's elements."""
    return elements_of(node.input(0))


def int64s(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def number_like(value: Value, number: float) -> Array:
    """Returns a scalar of the value's type, for an expansion."""
    return np.array(number, value.dtype.numpy)
