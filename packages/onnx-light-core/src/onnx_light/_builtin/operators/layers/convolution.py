"""Convolution and its transpose, as matrix products over unfolded windows."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, kernel

from .._support import (
    along,
    blocks,
    check_rank,
    check_shape,
    checked_shape,
    ints,
    one_of,
    positive,
    subscript,
    widened,
)
from .._window import AUTO_PADS, Slide, per_axis, slide, split_padding, taps


def _unfold(x: Array, axes: list[Slide]) -> Array:
    """(N, C, *pixels) to (N, C, *kernel, *windows)."""
    shape = (*x.shape[:2], *(axis.kernel for axis in axes), *(axis.windows for axis in axes))
    columns = np.zeros(checked_shape(shape, x.itemsize), x.dtype)
    for tap, windows, pixels in taps(axes):
        columns[subscript(..., *tap, *windows)] = x[subscript(..., *pixels)]
    return columns


def _fold(columns: Array, axes: list[Slide]) -> Array:
    """(N, C, *kernel, *windows) to (N, C, *pixels), adding what overlaps."""
    shape = checked_shape((*columns.shape[:2], *(axis.pixels for axis in axes)), columns.itemsize)
    image = np.zeros(shape, columns.dtype)
    for tap, windows, pixels in taps(axes) if columns.size else ():
        image[subscript(..., *pixels)] += columns[subscript(..., *tap, *windows)]
    return image


def check_filters(x: Array, w: Array, group: int, kernel_shape: list[int] | None, channels_axis: int) -> None:
    check_rank(x, "X", 3, or_more=True)
    check_rank(w, "W", x.ndim)
    channels = w.shape[1] * group if channels_axis else len(w)
    if len(w) % positive(group, "group") or x.shape[1] != channels:
        raise ValueError(f"W of shape {w.shape} in {group} groups does not suit X of shape {x.shape}")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape {kernel_shape} is not that of W, {w.shape[2:]}")


def add_bias(y: Array, bias: Array | None) -> Array:
    check_shape(bias, "the bias", y.shape[1:2])
    if bias is not None:
        y += along(bias, 1, y.ndim)
    return y


@kernel("Conv")
@widened
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Array:
    check_filters(x, w, group, kernel_shape, channels_axis=1)
    first, *rest = slide(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    shape = (len(x), len(w), first.windows, *(axis.windows for axis in rest))
    y = np.zeros(checked_shape(shape, x.itemsize), x.dtype)
    if y.size and w.size:
        filters = w.reshape(group, len(w) // group, -1)
        per_row = group * filters.shape[2] * math.prod(shape[3:])
        for images in blocks(len(x), per_row * first.windows):
            for rows in blocks(first.windows, per_row):
                columns = _unfold(x[images], [first.part(rows), *rest])
                target = y[images, :, rows]
                product = filters @ columns.reshape(len(columns), group, filters.shape[2], -1)
                target[...] = product.reshape(target.shape)
    return add_bias(y, bias)


@kernel("ConvTranspose")
@widened
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Array:
    check_filters(x, w, group, kernel_shape, channels_axis=0)
    one_of(auto_pad, AUTO_PADS, "auto_pad")
    rank = x.ndim - 2
    strides, dilations = per_axis(strides, "strides", rank, 1), per_axis(dilations, "dilations", rank, 1)
    pads = per_axis(None if auto_pad == "VALID" else pads, "pads", 2 * rank, 0)
    extra = per_axis(output_padding, "output_padding", rank, 0)
    if output_shape:  # some exporters include the batch and channel axes
        output_shape = per_axis(output_shape[2 * (len(output_shape) == x.ndim) :], "output_shape", rank, 0)
    axes = []
    for i, (windows, size) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        full = (windows - 1) * strides[i] + (size - 1) * dilations[i] + 1 + extra[i]
        before, after = pads[i], pads[i + rank]
        pixels = full - before - after
        if output_shape or auto_pad.startswith("SAME"):
            pixels = output_shape[i] if output_shape else windows * strides[i]
            before, after = split_padding(max(0, full - pixels), auto_pad)
        axes.append(Slide(pixels, windows, size, strides[i], dilations[i], before, after))
    filters = w.reshape(group, len(w) // group, math.prod(w.shape[1:])).swapaxes(1, 2)
    columns = filters @ x.reshape(len(x), group, len(w) // group, math.prod(x.shape[2:]))
    columns = columns.reshape(len(x), group * w.shape[1], *w.shape[2:], *x.shape[2:])
    return add_bias(_fold(columns, axes), bias)


@kernel("Col2Im")
@widened
def col2im(
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Array:
    check_rank(x, "the input", 3)
    block = ints(block_shape)
    axes = slide(checked_shape(ints(image_shape), x.itemsize), block, strides, dilations, pads)
    windows, channels = [axis.windows for axis in axes], x.shape[1] // math.prod(block)
    check_shape(x, "the input", (len(x), channels * math.prod(block), math.prod(windows)))
    return _fold(x.reshape(len(x), channels, *block, *windows), axes)
