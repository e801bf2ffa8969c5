"""Reading an image at fractional positions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from .. import _image_cases as image_cases
from .._records import (
    PartialShape,
    given_sizes,
    input_shape,
    record,
    sizes_of,
)
from .._support import (
    along,
    as_float,
    check_rank,
    check_shape,
    checked_shape,
    ints,
    matrix_product,
    one_of,
    positive,
    widen,
    widened,
)
from .._window import slide
from .._work import conv_work
from ..layers.convolution import add_bias, check_filters, conv_shape
from .resize import cubic_weight

# These are the pixels that each position reads along one axis, and their weights.
Taps = list[tuple[Array, Array]]

_CUBIC_COEFFICIENT = -0.75  # GridSample has no attribute for it, and uses PyTorch's.


def _taps(positions: Array, mode: str) -> Taps:
    if mode == "nearest":
        return [(np.rint(positions), np.ones_like(positions))]
    floor = np.floor(positions)
    fraction = positions - floor
    if mode == "linear":
        return [(floor, 1 - fraction), (floor + 1, fraction)]
    return [(floor + step, cubic_weight(fraction - step, _CUBIC_COEFFICIENT)) for step in (-1, 0, 1, 2)]


def _sample(x: Array, taps: list[Taps]) -> Array:
    """Images (N, C, *pixels) and taps of shape (N, points) give (N, points, C). Pixels outside count as 0."""
    batch, channels, *image = x.shape
    rows = np.zeros((batch, math.prod(image) + 1, channels), x.dtype)
    rows[:, :-1] = x.reshape(batch, channels, math.prod(image)).swapaxes(1, 2)
    first_pixels, _ = taps[0][0]
    y = np.zeros(checked_shape((*first_pixels.shape, channels), x.itemsize), x.dtype)
    for corner in itertools.product(*taps):
        index, inside, weight = np.zeros((), np.intp), np.ones((), bool), np.ones((), x.dtype)
        for (pixel, factor), length in zip(corner, image, strict=True):
            index = index * length + pixel.astype(np.intp)
            inside, weight = inside & (pixel >= 0) & (pixel < length), weight * factor
        terms = rows[np.arange(batch)[:, None], np.where(inside, index, -1)]
        y += terms if len(taps[0]) == 1 else terms * weight[..., None]
    return y


def _reflect(x: Array, length: int, align_corners: int) -> Array:
    low, span = (0, length - 1) if align_corners else (-0.5, length)
    return low + span - np.abs((x - low) % (2 * span) - span) if span else np.zeros_like(x)


@kernel("GridSample")
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    mode = one_of(mode, ("linear", "nearest", "cubic", "bilinear", "bicubic"), "mode").removeprefix("bi")
    one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    check_rank(x, "X", 3, or_more=True)
    check_rank(grid, "grid", x.ndim)
    check_shape(grid, "grid", (len(x), *grid.shape[1:-1], x.ndim - 2))
    points = widen(grid).reshape(len(x), math.prod(grid.shape[1:-1]), x.ndim - 2)

    def confined(position: Array, length: int) -> Array:
        if padding_mode == "reflection":
            position = _reflect(position, length, align_corners)
        return position if padding_mode == "zeros" else np.clip(position, 0, length - 1)

    taps = []
    for axis, length in enumerate(x.shape[2:]):
        unit = points[..., -1 - axis] + 1  # the grid lists the last axis first
        position = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        if mode == "cubic":
            taps.append([(confined(pixel, length), weight) for pixel, weight in _taps(position, mode)])
        else:
            taps.append(_taps(confined(position, length), mode))
    y = _sample(x if mode == "nearest" else as_float(x), taps).astype(x.dtype, copy=False)
    return y.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1])


def _grid_sample_shape(node: Node) -> PartialShape:
    rank = node.input(0).rank or len(input_shape(node, 1))
    return [*sizes_of(node, 0, rank)[:2], *sizes_of(node, 1, rank)[1:-1]]


record("GridSample", _grid_sample_shape, cases=image_cases.grid_sample)


@kernel("AffineGrid")
@widened
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    rank = one_of(size.size, (4, 5), "the length of size") - 2
    batch, _, *image = ints(size)
    check_shape(theta, "theta", (batch, rank, rank + 1))
    points = np.ones(checked_shape((batch, *image, rank + 1), 8)[1:], theta.dtype)
    for axis, length in enumerate(image):
        steps = np.linspace(-1, 1, length) if align_corners else (2 * np.arange(length) + 1) / length - 1
        points[..., rank - 1 - axis] = along(steps, axis, rank)
    return (points.reshape(-1, rank + 1) @ theta.swapaxes(1, 2)).reshape(batch, *image, rank)


def _affine_grid_shape(node: Node) -> PartialShape:
    batch, _, *image = given_sizes(node, 1)
    return [batch, *image, len(image)]


record("AffineGrid", _affine_grid_shape)


@kernel("DeformConv")
@widened
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Any,
) -> Array:
    check_filters(x, w, group, window.pop("kernel_shape", None), channels_axis=1)
    if x.shape[1] % positive(offset_group, "offset_group"):
        raise ValueError(f"{x.shape[1]} channels do not divide into {offset_group} offset groups")
    axes = slide(x.shape[2:], w.shape[2:], **window)
    rank, size, windows = len(axes), math.prod(w.shape[2:]), [axis.windows for axis in axes]
    check_shape(offset, "offset", (len(x), offset_group * size * rank, *windows))
    check_shape(mask, "mask", (len(x), offset_group * size, *windows))
    images, count = len(x) * offset_group, math.prod(windows)
    offset = offset.reshape(images, size, rank, count)
    tap, position = np.indices(w.shape[2:]).reshape(rank, size, 1), np.indices(windows).reshape(rank, count)
    taps = []
    for i, axis in enumerate(axes):
        regular = (tap[i] * axis.dilation + position[i] * axis.stride - axis.before).astype(x.dtype)
        taps.append(_taps((regular + offset[:, :, i]).reshape(images, size * count), "linear"))
    columns = _sample(x.reshape(images, x.shape[1] // offset_group, *x.shape[2:]), taps).swapaxes(1, 2)
    if mask is not None:
        columns = columns * mask.reshape(images, 1, size * count)
    inner = w.shape[1] * size
    y = matrix_product(w.reshape(group, len(w) // group, inner), columns.reshape(len(x), group, inner, count))
    return add_bias(y.reshape(len(x), len(w), *windows), bias)


record("DeformConv", conv_shape, multiply_adds=conv_work)
