"""Operators that describe a tensor or rearrange it without looking at its values."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from .._support import (
    Ints,
    at,
    axes_of,
    axis_of,
    check_rank,
    checked_shape,
    ints,
    one_of,
    positive,
    scalar,
    subscript,
)


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


@kernel("Shape")
def shape_(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@kernel("Size")
def size_(x: Array) -> Array:
    return np.array(x.size, np.int64)


@kernel("Reshape")
def reshape(x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    dims = ints(shape)
    if min(dims, default=0) < -1 or dims.count(-1) > 1:
        raise ValueError(f"the only negative dimension allowed is a single -1, got {dims}")
    if not allowzero:
        if 0 in dims[x.ndim :]:
            raise ValueError(f"shape {dims} copies a dimension that {x.shape} does not have")
        dims = [dim or x.shape[i] for i, dim in enumerate(dims)]
    known = abs(math.prod(dims))
    if (not known or x.size % known) if -1 in dims else known != x.size:
        raise ValueError(f"cannot reshape {x.shape} to {ints(shape)}")
    return x.reshape(dims)


@kernel("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def squeeze(x: Array, axes: Ints | None = None) -> Array:
    if axes is None:
        return x.squeeze()
    chosen = axes_of(axes, x.ndim)
    if any(x.shape[axis] != 1 for axis in chosen):
        raise ValueError(f"axes {ints(axes)} of shape {x.shape} must have length 1")
    return x.squeeze(chosen)


@kernel("Unsqueeze")
def unsqueeze(x: Array, axes: Ints) -> Array:
    return np.expand_dims(x, axes_of(axes, x.ndim + len(ints(axes))))


@kernel("Transpose")
def transpose(x: Array, *, perm: list[int] | None = None) -> Array:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"perm must be a permutation of the {x.ndim} axes, got {perm}")
    return x.transpose(perm)


@kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    dims = np.broadcast_shapes(x.shape, checked_shape(ints(shape), x.itemsize))
    return np.broadcast_to(x, checked_shape(dims, x.itemsize))


@kernel("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    counts = ints(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"expected {x.ndim} repeats that are not negative, got {counts}")
    shape = checked_shape((dim * count for dim, count in zip(x.shape, counts, strict=True)), x.itemsize)
    return np.empty(shape, x.dtype) if 0 in shape else np.tile(x, counts)


@kernel("Concat")
def concat(*inputs: Array, axis: int = 1) -> Array:
    return np.concatenate(inputs, axis_of(axis, inputs[0].ndim), casting="no")


def split_into(x: Array, lengths: list[int], axis: int) -> list[Array]:
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"cannot split an axis of length {x.shape[axis]} into {lengths}")
    bounds = itertools.accumulate(lengths, initial=0)
    return [x[at(axis, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]


@kernel("Split")
def split_(
    x: Array, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Node
) -> tuple[Array, ...]:
    axis = axis_of(axis, x.ndim)
    length, count = x.shape[axis], len(node.outputs)
    lengths = [] if split is None else ints(split)
    parts = len(lengths) or (count if num_outputs is None else num_outputs)
    # Trailing outputs may be left unnamed.
    if not count <= parts <= max(count, length, len(lengths)):
        raise ValueError(f"cannot fill {count} outputs with {parts} parts")
    if not lengths:
        if num_outputs is None and length % parts:
            raise ValueError(f"cannot split an axis of length {length} into {parts} equal parts")
        step = -(-length // parts)
        lengths = [max(0, min(step, length - i * step)) for i in range(parts)]
    return tuple(split_into(x, lengths, axis)[:count])


@kernel("Slice")
def slice_(x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Array:
    starts, ends = ints(starts), ints(ends)
    chosen = axes_of(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else ints(steps)
    if not len(starts) == len(ends) == len(chosen) == len(steps):
        raise ValueError("starts, ends, axes and steps must have the same length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        if step == 0:
            raise ValueError("a step must not be 0")
        # Python would select nothing from a start before the first element; ONNX clamps it.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[subscript(*index, ...)]


def _pad(x: Array, widths: list[tuple[int, int]], mode: str, value: Any) -> Array:
    """Negative widths crop, and do so before anything is added."""
    pairs = list(zip(x.shape, widths, strict=True))
    shape = checked_shape((dim + before + after for dim, (before, after) in pairs), x.itemsize)
    x = x[
        subscript(
            *(slice(max(-before, 0), max(dim + min(after, 0), 0)) for dim, (before, after) in pairs), ...
        )
    ]
    if x.shape == shape:
        return x
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        if not x.size and 0 not in shape:
            raise ValueError(f"cannot pad an empty tensor in mode {mode!r}")
        return np.pad(x, widths, mode) if x.size else np.empty(shape, x.dtype)  # type: ignore[call-overload]
    y = np.full(shape, ("" if x.dtype.kind == "O" else 0) if value is None else value, x.dtype)
    if x.size:
        y[tuple(slice(before, before + dim) for dim, (before, _) in zip(x.shape, widths, strict=True))] = x
    return y


@kernel("Pad", since=2)
def pad(
    x: Array,
    pads: Ints,
    value: Array | float | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Array:
    one_of(mode, ("constant", "reflect", "edge", "wrap"), "mode")
    chosen, amounts = range(x.ndim) if axes is None else axes_of(axes, x.ndim), ints(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"expected {2 * len(chosen)} pads, got {amounts}")
    widths = [(0, 0)] * x.ndim
    for i, axis in enumerate(chosen):
        widths[axis] = amounts[i], amounts[i + len(chosen)]
    fill = None if value is None or not np.size(value) else scalar(value, "constant_value")
    return _pad(x, widths, mode, fill)


@kernel("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: list[int] | None = None) -> Array:
    chosen = range(x.ndim) if axes is None else axes_of(axes, x.ndim)
    if shape.size != len(chosen):
        raise ValueError(f"expected {len(chosen)} dimensions, got {ints(shape)}")
    widths = [(0, 0)] * x.ndim
    for axis, dim in zip(chosen, ints(shape), strict=True):
        change = dim - x.shape[axis]
        before = change // 2 if change > 0 else -(-change // 2)
        widths[axis] = before, change - before
    return _pad(x, widths, "constant", None)


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_rank(x, "the input", 4)
    (n, c, h, w), b = x.shape, positive(blocksize, "blocksize")
    depth, rest = divmod(c, b * b)
    if rest:
        raise ValueError(f"{c} channels do not divide into blocks of {b} x {b}")
    if one_of(mode, ("DCR", "CRD"), "mode") == "DCR":
        y = x.reshape(n, b, b, depth, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(n, depth, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(n, depth, h * b, w * b)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_rank(x, "the input", 4)
    (n, c, h, w), b = x.shape, positive(blocksize, "blocksize")
    if h % b or w % b:
        raise ValueError(f"an image of {h} x {w} does not divide into blocks of {b} x {b}")
    order = (0, 3, 5, 1, 2, 4) if one_of(mode, ("DCR", "CRD"), "mode") == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b * b, h // b, w // b)


@kernel("Trilu")
def trilu(x: Array, k: Array | int | None = None, *, upper: int = 1) -> Array:
    check_rank(x, "the input", 2, or_more=True)
    if not x.size:
        return x
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    offset = 0 if k is None else scalar(k, "k")
    zero = np.array("" if x.dtype.kind == "O" else 0, x.dtype)
    return np.where(diagonal >= offset if upper else diagonal <= offset, x, zero)
