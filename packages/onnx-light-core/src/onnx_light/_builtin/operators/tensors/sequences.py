"""Sequences (lists) and optionals (None or the value)."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import Array, kernel

from .._support import axis_of, ints, positive, scalar
from .shapes import split_into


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
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@kernel("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    if split is not None and split.ndim:
        return split_into(x, ints(split), axis)
    size = 1 if split is None else positive(int(split), "split")
    whole, rest = divmod(x.shape[axis], size)
    parts = split_into(x, [size] * whole + [rest] * bool(rest), axis)
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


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
