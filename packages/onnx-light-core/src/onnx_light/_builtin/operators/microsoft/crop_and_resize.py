"""TensorFlow's CropAndResize, which samples boxes of images on a grid that includes their corners."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx_light import Array, Node, kernel

from .._cases import Call, Maker
from .._support import check_range, check_rank, check_shape, checked_shape, ints, one_of, positive, widen
from .common import DOMAIN, Inferred, dims_of, dtype_of, schema_of


def _positions(first: Array, last: Array, count: int, length: int) -> Array:
    """Returns `count` positions in pixels for each box, whose edges are fractions of the image."""
    if count == 1:
        return (0.5 * (first + last) * (length - 1))[:, None]
    step = (last - first) * (length - 1) / (count - 1)
    positions: Array = (first * (length - 1))[:, None] + np.arange(count, dtype=first.dtype) * step[:, None]
    positions[:, -1] = last * (length - 1)  # Rounding must not push the last one out of the image.
    return positions


def _sampled(image: Array, positions: Array, axis: int, mode: str) -> Array:
    """Samples the last axis or the one before it, at positions inside the image."""
    below = np.floor(positions)
    fraction = positions - below
    if mode == "nearest":
        return image.take(below.astype(np.intp) + (fraction >= 0.5), axis)
    low, high = (image.take(index.astype(np.intp), axis) for index in (below, np.ceil(positions)))
    return low + (high - low) * (fraction if axis == -1 else fraction[:, None])


@kernel("CropAndResize", DOMAIN)
def crop_and_resize(
    x: Array,
    boxes: Array,
    batch_indices: Array,
    crop_size: Array,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Array:
    mode = one_of(mode.lower(), ("bilinear", "nearest"), "mode")
    check_rank(x, "X", 4)
    check_rank(batch_indices, "batch_indices", 1)
    check_shape(boxes, "rois", (len(batch_indices), 4))
    check_shape(crop_size, "crop_size", (2,))
    check_range(batch_indices, "batch_indices", 0, len(x) - 1)
    height, width = (positive(size, "crop_size") for size in ints(crop_size))
    shape = checked_shape((len(boxes), x.shape[1], height, width), x.itemsize)
    top, left, bottom, right = widen(boxes).T
    all_rows, all_columns = (
        _positions(top, bottom, height, x.shape[2]),
        _positions(left, right, width, x.shape[3]),
    )

    y = np.full(shape, extrapolation_value, x.dtype)
    for box, (rows, columns) in enumerate(zip(all_rows, all_columns, strict=True)):
        inner_rows = np.flatnonzero((rows >= 0) & (rows <= x.shape[2] - 1))
        inner_columns = np.flatnonzero((columns >= 0) & (columns <= x.shape[3] - 1))
        strips = _sampled(widen(x[batch_indices[box]]), rows[inner_rows], -2, mode)
        y[box][:, inner_rows[:, None], inner_columns] = _sampled(strips, columns[inner_columns], -1, mode)
    return y


def _infer(node: Node) -> Inferred:
    size = node.input(3).constant
    height, width = (None, None) if size is None else ints(size)
    return [(dtype_of(node), (dims_of(node, 1, 2)[0], dims_of(node, 0, 4)[1], height, width))]


def _cases(make: Maker) -> Iterator[Call]:
    """Some boxes leave the image, and some are mirrored."""
    for count, channels, size in (0, 2, (2, 2)), (3, 1, (1, 1)), (5, 3, (4, 7)), (9, 33, (14, 14)):
        boxes, images = make(count, 4) / 4 + 0.5, make.rng.integers(0, 2, count, np.int32)
        for mode in "bilinear", "nearest":
            inputs = [make(2, channels, 9, 11), boxes, images, np.array(size, np.int32)]
            yield inputs, {"mode": mode, "extrapolation_value": 3.0}


SCHEMAS = [schema_of(crop_and_resize, _infer, cases=_cases)]
