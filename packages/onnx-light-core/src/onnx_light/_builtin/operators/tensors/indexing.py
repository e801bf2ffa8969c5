"""Reading and writing at positions that another tensor gives."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Dim, Node, Trait, kernel

from ...._infer.elements import Elements
from .. import _cases as cases
from .. import _movement_cases as movement_cases
from .._records import (
    PartialShape,
    input_shape,
    known_integers,
    record,
    same_elements,
)
from .._support import (
    accumulator,
    along,
    at,
    axis_of,
    check_range,
    check_rank,
    check_shape,
    is_float,
    one_of,
    subscript,
    widen,
)

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_GATHERING = Trait.MOVEMENT | Trait.PICKING


def _checked(indices: Array, length: int) -> Array:
    if indices.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, got {indices.dtype}")
    check_range(indices, f"indices into an axis of length {length}", -length, length - 1)
    return indices


def _element_index(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    axis = axis_of(axis, data.ndim)
    check_rank(indices, "indices", data.ndim)
    if any(i != axis and indices.shape[i] > data.shape[i] for i in range(data.ndim)):
        raise ValueError(f"indices of shape {indices.shape} reach beyond data of shape {data.shape}")
    index = [along(np.arange(dim), i, data.ndim) for i, dim in enumerate(indices.shape)]
    index[axis] = _checked(indices, data.shape[axis])
    return tuple(index)


def _tuple_index(data: Array, indices: Array, batch_dims: int) -> tuple[Array, ...]:
    if not 0 <= batch_dims < indices.ndim or batch_dims + indices.shape[-1] > data.ndim:
        raise ValueError(
            f"indices of shape {indices.shape} with {batch_dims} batch axes do not fit shape {data.shape}"
        )
    if indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise ValueError(f"the first {batch_dims} axes of {data.shape} and {indices.shape} must agree")
    batch = [along(np.arange(data.shape[i]), i, indices.ndim - 1) for i in range(batch_dims)]
    chosen = [_checked(indices[..., i], data.shape[batch_dims + i]) for i in range(indices.shape[-1])]
    # The first entry picks from a leading axis of length 1. It gives the shape even if tuples are empty.
    return (np.broadcast_to(0, indices.shape[:-1]), *batch, *chosen)


def _scatter_mean(data: Array, index: tuple[Array, ...], updates: Array) -> Array:
    # Python's integers keep 64-bit sums from overflowing.
    integer = object if data.itemsize == 8 else np.int64
    exact = np.float64 if is_float(data.dtype) else integer
    sums, counts = data.astype(exact), np.ones(data.shape, np.int64)
    np.add.at(sums, index, updates.astype(exact))
    np.add.at(counts, index, 1)
    return (sums / counts if is_float(data.dtype) else sums // counts.astype(exact)).astype(data.dtype)


def _scatter(data: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if one_of(reduction, ("none", "mean", *_REDUCTIONS), "reduction") == "mean":
        return _scatter_mean(data, index, updates)
    if reduction == "none":
        y = data.copy()
        y[subscript(*index, ...)] = updates
        return y
    # All the updates may meet in one element.
    dtype = accumulator(widen(updates).dtype, updates.size if reduction == "add" else 0)
    y = data.astype(dtype)
    _REDUCTIONS[reduction].at(y, index, updates.astype(dtype, copy=False))
    return y.astype(data.dtype, copy=False)


@kernel("Gather")
def gather(data: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_of(axis, data.ndim)
    taken = data.take(_checked(indices, data.shape[axis]).ravel(), axis)
    return taken.reshape(data.shape[:axis] + indices.shape + data.shape[axis + 1 :])


def _gather_shape(node: Node) -> PartialShape:
    shape = input_shape(node)
    axis = axis_of(node.attribute("axis"), len(shape))
    return [*shape[:axis], *input_shape(node, 1), *shape[axis + 1 :]]


def _gathered_elements(node: Node) -> Elements:
    elements = same_elements(node)
    return tuple(elements[index] for index in known_integers(node.input(1)))


record("Gather", _gather_shape, traits=_GATHERING, elements=_gathered_elements, cases=cases.gather)


@kernel("GatherElements")
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Array:
    return data[_element_index(data, indices, axis)]


record("GatherElements", lambda node: input_shape(node, 1), traits=_GATHERING)


@kernel("GatherND")
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return data[None][subscript(*_tuple_index(data, indices, batch_dims), ...)]


def _gather_nd_shape(node: Node) -> PartialShape:
    *leading, depth = input_shape(node, 1)
    return [*leading, *input_shape(node)[node.attributes.get("batch_dims", 0) + depth :]]


record("GatherND", _gather_nd_shape, traits=_GATHERING)


@kernel("ScatterElements")
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    check_shape(updates, "updates", indices.shape)
    return _scatter(data, _element_index(data, indices, axis), updates, reduction)


scatter = kernel("Scatter")(scatter_elements)  # This was its name before opset 11.


@kernel("ScatterND")
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    index = _tuple_index(data, indices, 0)
    check_shape(updates, "updates", indices.shape[:-1] + data.shape[indices.shape[-1] :])
    return _scatter(data[None], index, updates, reduction)[0, ...]


@kernel("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = axis_of(axis, cache.ndim)
    if axis == 0:
        raise ValueError("axis must not be the batch axis")
    check_rank(update, "update", cache.ndim)
    batch, room, length = len(cache), cache.shape[axis], update.shape[axis]
    check_shape(update, "update", (*cache.shape[:axis], min(length, room), *cache.shape[axis + 1 :]))
    check_shape(starts, "write_indices", (batch,))
    starts = np.zeros(batch, np.int64) if starts is None else starts
    if one_of(mode, ("linear", "circular"), "mode") == "linear":
        check_range(starts, "write_indices", 0, room - length)
    positions = (starts[:, None] + np.arange(length)) % max(room, 1)
    y = cache.copy()
    np.moveaxis(y, axis, 1)[np.arange(batch)[:, None], positions] = np.moveaxis(update, axis, 1)
    return y


record(["Scatter", "ScatterElements"], input_shape, cases=movement_cases.scatter_elements)
record("ScatterND", input_shape, cases=movement_cases.scatter_nd)
record("TensorScatter", input_shape, cases=movement_cases.tensor_scatter)


@kernel("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    check_rank(condition, "condition", 1)
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_of(axis, x.ndim))
    return x[at(axis, np.flatnonzero(condition[: x.shape[axis]]))]


def _compress_shape(node: Node) -> PartialShape:
    axis = node.attribute("axis")
    if axis is None:
        return [None]
    shape: list[Dim | None] = list(input_shape(node))
    shape[axis] = None
    return shape


record("Compress", _compress_shape, cases=movement_cases.compress)


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(widen(x)).T.astype(np.int64, copy=False)


# Runtimes disagree on the number of rows for a scalar.
record("NonZero", lambda node: [node.input(0).rank or None, None])


@kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    check_rank(x, "the input", 2, or_more=True)
    one_of((batch_axis, time_axis), ((0, 1), (1, 0)), "(batch_axis, time_axis)")
    x = x.swapaxes(0, time_axis)
    check_shape(lengths, "sequence_lens", x.shape[1:2])
    check_range(lengths, "sequence_lens", 0, len(x))
    time = np.arange(len(x))[:, None]
    return x[np.where(time < lengths, lengths - 1 - time, time), np.arange(x.shape[1])].swapaxes(0, time_axis)


record("ReverseSequence", input_shape, cases=movement_cases.reverse_sequence)
