"""Pooling. A box reduces one axis at a time, and its cost does not depend on how much of it is padding."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnx_light import Array, Node, Value, kernel

from .. import _cases as cases
from .._records import (
    Op,
    PartialShape,
    given_sizes,
    input_shape,
    int64s,
    record,
    sizes_of,
)
from .._support import (
    accumulator,
    along,
    blocks,
    check_range,
    check_rank,
    check_shape,
    checked_shape,
    ints,
    lowest,
    mean,
    positive,
    total,
    widen,
    widened,
)
from .._window import Slide, slide, slide_transposed, transposed_sizes, window_counts


def _slide(x: Array, window: dict[str, Any]) -> list[Slide]:
    check_rank(x, "X", 3, or_more=True)
    axes = slide(x.shape[2:], **window, pooling=True)
    checked_shape((*x.shape[:2], *(max(axis.windows, axis.pixels) for axis in axes)), 8)
    return axes


def pool_shape(node: Node) -> PartialShape:
    kernel_shape = node.attributes["kernel_shape"]
    batch, channels, *image = sizes_of(node, 0, len(kernel_shape) + 2)
    return [batch, channels, *window_counts(image, kernel_shape, node.attributes, pooling=True)]


def _taps_within(axis: Slide, low: int, high: int) -> tuple[Array, Array]:
    """Returns, for each window, the first pixel that it reads in [low, high) and how many it reads there."""
    start = np.arange(axis.windows) * axis.stride - axis.before
    first = np.maximum(0, (low - start + axis.dilation - 1) // axis.dilation)
    stop = np.minimum(axis.kernel, (high - 1 - start) // axis.dilation + 1)
    return start + first * axis.dilation, np.maximum(stop - first, 0)


def _reduce_axis(
    x: Array, dim: int, axis: Slide, fill: float, reduce: Callable[[Array, int], Array]
) -> Array:
    """Gathers each window's pixels, followed by `fill`, along a new axis `dim`, and reduces that axis."""
    first, count = _taps_within(axis, 0, axis.pixels)
    tap = np.arange(count.max(initial=1))[:, None]
    if count.min(initial=len(tap)) < len(tap):
        x = np.concatenate([x, np.full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), fill, x.dtype)], dim)
    per_window = len(tap) * math.prod(x.shape[:dim] + x.shape[dim + 1 :])
    parts = []
    for part in blocks(axis.windows, per_window) or [slice(0)]:
        pixels = np.where(tap < count[part], first[part] + tap * axis.dilation, axis.pixels)
        parts.append(reduce(x.take(pixels, dim), dim))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, dim)


def _window_sums(x: Array, axes: list[Slide]) -> Array:
    for dim, axis in enumerate(axes, 2):
        x = _reduce_axis(x, dim, axis, 0, lambda taps, dim: total(taps, dim).squeeze(dim))
    return x


def _max_with_indices(x: Array, axes: list[Slide], column_major: bool) -> tuple[Array, Array]:
    if not x.size:
        shape = (*x.shape[:2], *(axis.windows for axis in axes))
        return np.full(shape, lowest(x.dtype), x.dtype), np.full(shape, -1, np.int64)
    order = (0, 1, *range(x.ndim - 1, 1, -1)) if column_major else tuple(range(x.ndim))
    indices = np.arange(x.size, dtype=np.int64).reshape(x.transpose(order).shape).transpose(order)
    # The last axis goes first, so that a tie goes to the first pixel in row-major order.
    for dim, axis in reversed(list(enumerate(axes, 2))):
        first, count = (along(part, dim, x.ndim) for part in _taps_within(axis, 0, axis.pixels))
        best = _reduce_axis(x, dim, axis, lowest(x.dtype), np.argmax)
        pixel = np.where(count > 0, first + best * axis.dilation, 0)
        x = np.where(count > 0, np.take_along_axis(x, pixel, dim), lowest(x.dtype))
        indices = np.where(count > 0, np.take_along_axis(indices, pixel, dim), -1)
    return x, indices


@kernel("MaxPool")
def max_pool(x: Array, *, storage_order: int = 0, node: Node, **window: Any) -> tuple[Array, ...]:
    axes, y = _slide(x, window), widen(x)
    if len(node.outputs) > 1:
        y, indices = _max_with_indices(y, axes, bool(storage_order))
        return y.astype(x.dtype, copy=False), indices
    for dim, axis in enumerate(axes, 2):
        y = _reduce_axis(y, dim, axis, lowest(y.dtype), np.max)
    return (y.astype(x.dtype, copy=False),)


record("MaxPool", shapes=lambda node: [pool_shape(node)] * 2, cases=cases.pool)


@kernel("AveragePool")
@widened
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Array:
    axes = _slide(x, window)
    x = x.astype(accumulator(x.dtype, math.prod(min(axis.kernel, axis.pixels) for axis in axes)), copy=False)
    divisor = np.ones((), x.dtype)
    for dim, axis in enumerate(axes, 2):
        # The part of a window that lies beyond the padding never counts.
        low, high = (-axis.before, axis.pixels + axis.after) if count_include_pad else (0, axis.pixels)
        divisor = divisor * along(_taps_within(axis, low, high)[1].astype(x.dtype), dim, x.ndim)
    return _window_sums(x, axes) / divisor


record("AveragePool", pool_shape, cases=partial(cases.pool, average=True))


@kernel("LpPool", since=2)
@widened
def lp_pool(x: Array, *, p: int = 2, **window: Any) -> Array:
    return _window_sums(np.abs(x, dtype=np.float64) ** positive(p, "p"), _slide(x, window)) ** (1 / p)


record("LpPool", pool_shape, cases=cases.pool)


def _image_axes(x: Array) -> tuple[int, ...]:
    check_rank(x, "X", 2, or_more=True)
    return tuple(range(2, x.ndim))


@kernel("GlobalAveragePool")
@widened
def global_average_pool(x: Array) -> Array:
    return mean(x, _image_axes(x))


@kernel("GlobalMaxPool")
@widened
def global_max_pool(x: Array) -> Array:
    return x.max(_image_axes(x), keepdims=True, initial=-np.inf)


@kernel("GlobalLpPool", since=2)
@widened
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return total(np.abs(x, dtype=np.float64) ** positive(p, "p"), _image_axes(x)) ** (1 / p)


def _global_pool_shape(node: Node) -> PartialShape:
    batch, channels, *image = input_shape(node)
    return [batch, channels, *[1] * len(image)]


def _expand_global_pool(node: Node, op: Op) -> list[Value] | None:
    x, p = node.input(0), node.attribute("p")
    if x.rank is None or x.rank < 3 or p not in (None, 1, 2):
        return None
    return [op("ReduceMax" if p is None else f"ReduceL{p}", x, int64s(*range(2, x.rank)))]


record("GlobalAveragePool", _global_pool_shape, cases=cases.global_pool)
record(
    ["GlobalMaxPool", "GlobalLpPool"], _global_pool_shape, expand=_expand_global_pool, cases=cases.global_pool
)


@kernel("MaxUnpool")
def max_unpool(x: Array, indices: Array, output_shape: Array | None = None, **window: Any) -> Array:
    check_rank(x, "X", 3, or_more=True)
    check_shape(indices, "I", x.shape)
    image = [axis.pixels for axis in slide_transposed(x.shape[2:], **window)]
    shape = (*x.shape[:2], *image) if output_shape is None else ints(output_shape)
    y = np.zeros(checked_shape(shape, x.itemsize), x.dtype)
    check_range(indices, "I", 0, y.size - 1)
    y.ravel()[indices] = x
    return y


def _max_unpool_shape(node: Node) -> PartialShape:
    if node.optional(2):
        return given_sizes(node, 2)
    kernel_shape = node.attributes["kernel_shape"]
    batch, channels, *image = sizes_of(node, 0, len(kernel_shape) + 2)
    return [batch, channels, *transposed_sizes(image, kernel_shape, node.attributes)]


record("MaxUnpool", _max_unpool_shape)
