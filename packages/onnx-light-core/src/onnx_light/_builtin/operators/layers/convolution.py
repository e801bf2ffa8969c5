"""Convolution and its transpose, as matrix products over unfolded windows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from ...._contract.schema import Shapes
from .. import _cases as cases
from .._records import (
    PartialShape,
    given_sizes,
    input_shape,
    known_integers,
    quotient,
    record,
    sizes_of,
)
from .._support import (
    accumulator,
    along,
    blocks,
    check_rank,
    check_shape,
    checked_shape,
    ints,
    matrix_product,
    positive,
    subscript,
    widened,
)
from .._window import Slide, slide, slide_transposed, taps, transposed_sizes, window_counts
from .._work import conv_work


def _unfold(x: Array, axes: list[Slide]) -> Array:
    """This is im2col: it turns (N, C, *pixels) into (N, C, *kernel, *windows)."""
    shape = (*x.shape[:2], *(axis.kernel for axis in axes), *(axis.windows for axis in axes))
    columns = np.zeros(checked_shape(shape, x.itemsize), x.dtype)
    for tap, windows, pixels in taps(axes):
        columns[subscript(..., *tap, *windows)] = x[subscript(..., *pixels)]
    return columns


def _fold(columns: Array, axes: list[Slide]) -> Array:
    """This is col2im: it turns (N, C, *kernel, *windows) into (N, C, *pixels), adding what overlaps."""
    shape = checked_shape((*columns.shape[:2], *(axis.pixels for axis in axes)), columns.itemsize)
    overlap = math.prod(min(axis.kernel, axis.windows) for axis in axes)
    image = np.zeros(shape, accumulator(columns.dtype, overlap))
    for tap, windows, pixels in taps(axes) if columns.size else ():
        image[subscript(..., *pixels)] += columns[subscript(..., *tap, *windows)]
    return image.astype(columns.dtype, copy=False)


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
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **window: Any) -> Array:
    check_filters(x, w, group, window.pop("kernel_shape", None), channels_axis=1)
    first, *rest = slide(x.shape[2:], w.shape[2:], **window)
    shape = (len(x), len(w), first.windows, *(axis.windows for axis in rest))
    y = np.zeros(checked_shape(shape, x.itemsize), x.dtype)
    if y.size and w.size:
        filters = w.reshape(group, len(w) // group, -1)
        per_row = group * filters.shape[2] * math.prod(shape[3:])
        for images in blocks(len(x), per_row * first.windows):
            for rows in blocks(first.windows, per_row):
                columns = _unfold(x[images], [first.part(rows), *rest])
                target = y[images, :, rows]
                columns = columns.reshape(len(columns), group, filters.shape[2], -1)
                target[...] = matrix_product(filters, columns).reshape(target.shape)
    return add_bias(y, bias)


def conv_shape(node: Node, weight: int = 1) -> PartialShape:
    """The rule for a convolution whose filters are the input at `weight`."""
    filters, _, *kernel_shape = input_shape(node, weight)
    batch, _, *image = sizes_of(node, 0, len(kernel_shape) + 2)
    return [batch, filters, *window_counts(image, kernel_shape, node.attributes)]


record("Conv", conv_shape, multiply_adds=conv_work, cases=cases.conv)


@kernel("ConvTranspose")
@widened
def conv_transpose(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **window: Any) -> Array:
    check_filters(x, w, group, window.pop("kernel_shape", None), channels_axis=0)
    axes = slide_transposed(x.shape[2:], w.shape[2:], **window)
    filters = w.reshape(group, len(w) // group, math.prod(w.shape[1:])).swapaxes(1, 2)
    columns = matrix_product(filters, x.reshape(len(x), group, len(w) // group, math.prod(x.shape[2:])))
    columns = columns.reshape(len(x), group * w.shape[1], *w.shape[2:], *x.shape[2:])
    return add_bias(_fold(columns, axes), bias)


def _conv_transpose_shape(node: Node) -> PartialShape:
    _, filters, *kernel_shape = input_shape(node, 1)
    batch, _, *image = sizes_of(node, 0, len(kernel_shape) + 2)
    return [batch, filters * node.attribute("group"), *transposed_sizes(image, kernel_shape, node.attributes)]


def _conv_transpose_work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    return math.prod(inputs[0]) * math.prod(inputs[1][1:])


record(
    "ConvTranspose",
    _conv_transpose_shape,
    multiply_adds=_conv_transpose_work,
    cases=partial(cases.conv, transposed=True),
)


@kernel("Col2Im")
@widened
def col2im(x: Array, image_shape: Array, block_shape: Array, **window: Any) -> Array:
    check_rank(x, "the input", 3)
    block = ints(block_shape)
    axes = slide(checked_shape(ints(image_shape), x.itemsize), block, **window)
    windows, channels = [axis.windows for axis in axes], x.shape[1] // math.prod(block)
    check_shape(x, "the input", (len(x), channels * math.prod(block), math.prod(windows)))
    return _fold(x.reshape(len(x), channels, *block, *windows), axes)


def _col2im_shape(node: Node) -> PartialShape:
    batch, rows, _ = sizes_of(node, 0, 3)
    channels = None
    if node.input(2).constant is not None:
        channels = quotient(rows, math.prod(known_integers(node.input(2))))
    return [batch, channels, *given_sizes(node, 1)]


record("Col2Im", _col2im_shape)
