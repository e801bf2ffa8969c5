"""Operators that order values."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, Dim, Node, kernel

from ...._graph.dims import product
from .. import _movement_cases as movement_cases
from .._records import PartialShape, given_size, input_shape, record
from .._support import at, axis_of, is_float, scalar, widen

# Where k is below this share of the axis, finding the winners first is quicker than sorting everything.
_FEW = 1 / 4


@kernel("TopK")
def top_k(
    x: Array, k: Array | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """The result is always sorted. Ties go to the lower index, and NaN counts as the largest value."""
    axis, count = axis_of(axis, x.ndim), scalar(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k must lie in [0, {x.shape[axis]}], got {count}")
    keys = widen(x)
    if is_float(keys.dtype):
        # Integers in the order of the floats, so that they can be reversed with NaN in its place.
        signed = np.dtype(f"i{keys.itemsize}")
        magnitude = np.where(np.isnan(keys), np.iinfo(signed).max, np.abs(keys).view(signed))
        keys = np.where(keys < 0, -magnitude, magnitude)
    keys = np.moveaxis(~keys if largest else keys, axis, -1)
    if 0 < count < _FEW * keys.shape[-1]:
        # Only the winners are sorted: all below the kth key, and as many equal to it as still fit.
        kth = np.partition(keys, count - 1)[..., count - 1 : count]
        below, equal = keys < kth, keys == kth
        chosen = below | (equal & (equal.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
        winners = np.nonzero(chosen)[-1].reshape(*keys.shape[:-1], count)
        order = np.take_along_axis(winners, np.take_along_axis(keys, winners, -1).argsort(kind="stable"), -1)
    else:
        order = keys.argsort(kind="stable")[..., :count]
    indices = np.moveaxis(order, -1, axis).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


def _top_k_shapes(node: Node) -> list[PartialShape]:
    shape: list[Dim | None] = list(input_shape(node))
    shape[node.attribute("axis")] = node.attributes["k"] if "k" in node.attributes else given_size(node, 1)
    return [shape, shape]


record("TopK", shapes=_top_k_shapes, cases=movement_cases.top_k)


@kernel("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_of(axis, x.ndim))
    keys = widen(x)
    if x.ndim > 1:
        # Ranks stand in for the values, since NumPy cannot compare slices of strings or with NaN.
        ranks = np.moveaxis(np.unique(keys, return_inverse=True)[1].reshape(x.shape), axis, 0)
        keys = ranks.reshape(len(ranks), math.prod(ranks.shape[1:]))
    _, first, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True, axis=0 if x.ndim > 1 else None
    )
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return x[at(axis, first)], *(part.ravel().astype(np.int64) for part in (first, inverse, counts))


def _unique_shapes(node: Node) -> list[PartialShape]:
    shape, axis = node.input(0).shape, node.attribute("axis")
    if axis is None:
        return [[None], [None], [None if shape is None else product(shape)], [None]]
    values: list[Dim | None] = list(input_shape(node))
    length, values[axis] = values[axis], None
    return [values, [None], [length], [None]]


record("Unique", shapes=_unique_shapes)
