"""Sequences (lists) and optionals (None or the value).

Neither has a type or a shape in the graph. Those of a sequence's items come from the nodes that made it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import Array, Dim, DType, Node, Value, kernel

from ...._graph.graph import source
from .._records import PartialShape, input_shape, record, scalar_shape, shared_sizes
from .._support import axis_of, ints, positive, scalar
from .movement import concat, split_into


def _position(position: Array | None, length: int, last: int) -> int:
    index = last if position is None else scalar(position, "position")
    if not -length <= index <= last or last < 0:
        raise ValueError(f"position {index} is out of range for a sequence of length {length}")
    return index + length if index < 0 else index


@kernel("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@kernel("SequenceAt")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@kernel("SequenceInsert")
def sequence_insert(sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
    if sequence and sequence[0].dtype != tensor.dtype:
        raise ValueError(f"the sequence holds {sequence[0].dtype}, got {tensor.dtype}")
    index = _position(position, len(sequence), len(sequence))
    return [*sequence[:index], tensor, *sequence[index:]]


@kernel("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    index = _position(position, len(sequence), len(sequence) - 1)
    return [*sequence[:index], *sequence[index + 1 :]]


@kernel("ConcatFromSequence")
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    axis = axis_of(axis, sequence[0].ndim + bool(new_axis))
    return np.stack(sequence, axis) if new_axis else concat(*sequence, axis=axis)


@kernel("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    if split is not None and split.ndim:
        return split_into(x, ints(split), axis)
    size = 1 if split is None else positive(int(split), "split")
    whole, rest = divmod(x.shape[axis], size)
    lengths = [size] * whole
    if rest:
        lengths.append(rest)
    parts = split_into(x, lengths, axis)
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


def _part_shape(split: Node) -> PartialShape:
    """Returns what all the parts that a SplitToSequence makes have in common."""
    shape: list[Dim | None] = list(input_shape(split))
    axis = split.attribute("axis")
    if split.optional(1):
        shape[axis] = None
    elif split.attribute("keepdims"):
        shape[axis] = 1
    else:
        del shape[axis]
    return shape


def _item_shape(node: Node) -> list[Dim | None]:
    """Returns what all the items of the sequence in a node's first input have in common."""
    sequence = node.input(0)
    shapes: list[PartialShape] = []
    while change := source(sequence, "SequenceInsert", "SequenceErase"):
        if change.op_type == "SequenceInsert":
            shapes.append(input_shape(change, 1))
        sequence = change.input(0)
    if start := source(sequence, "SequenceConstruct"):
        shapes += [input_shape(start, index) for index in range(len(start.inputs))]
    elif start := source(sequence, "SplitToSequence"):
        shapes.append(_part_shape(start))
    elif not shapes or not source(sequence, "SequenceEmpty"):
        raise ValueError("the items are not known")
    return shared_sizes(shapes)


def _item_type(node: Node) -> int:
    sequence = node.input(0)
    while erase := source(sequence, "SequenceErase"):
        sequence = erase.input(0)
    if insert := source(sequence, "SequenceInsert"):
        return insert.input(1).dtype
    start = source(sequence, "SequenceConstruct", "SplitToSequence")
    return start.input(0).dtype if start else DType.UNDEFINED


def _joined_shape(node: Node) -> PartialShape:
    shape, axis = _item_shape(node), node.attributes["axis"]
    if node.attribute("new_axis"):
        shape.insert(axis_of(axis, len(shape) + 1), None)
    else:
        shape[axis] = None
    return shape


record(["SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"])
record("SequenceLength", scalar_shape)
record("SequenceAt", _item_shape, dtype=_item_type)
record("ConcatFromSequence", _joined_shape, dtype=_item_type)


@kernel("Optional")
def optional(value: Any = None, *, type: object = None) -> Any:
    return value


@kernel("OptionalHasElement")
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value


def _content(node: Node) -> Value:
    """Returns the value inside an optional. From opset 18 on, a plain tensor may stand for the optional."""
    wrapper = source(node.input(0), "Optional")
    return (wrapper and wrapper.optional(0)) or node.input(0)


record("Optional")
record("OptionalHasElement", scalar_shape)
record(
    "OptionalGetElement", shapes=lambda node: [_content(node).shape], dtype=lambda node: _content(node).dtype
)
