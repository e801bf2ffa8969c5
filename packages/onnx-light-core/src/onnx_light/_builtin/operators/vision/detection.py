"""Operators on boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from .. import _image_cases as image_cases
from .._records import (
    PartialShape,
    record,
    sizes_of,
)
from .._support import (
    accumulator,
    check_range,
    check_rank,
    check_shape,
    checked_shape,
    one_of,
    positive,
    scalar,
    widened,
)
from .._window import per_axis

# Candidates are compared with each other, and with the boxes kept so far, this many at a time.
_CANDIDATES = 128
_BYTES_PER_SAMPLE = 128  # RoiAlign's positions, indices and weights take about this much.


def _overlaps(a: Array, b: Array, threshold: float) -> Array:
    """Returns which boxes of `a` suppress which of `b`. Rows hold low y, low x, high y, high x and area."""
    a = a[..., None]
    height = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    common = height * np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    return common / (a[4] + b[4] - common) > threshold


def _suppress(boxes: Array, order: Array, limit: int, threshold: float) -> Array:
    kept = order[:0]
    for start in range(0, len(order), _CANDIDATES):
        fresh = order[start : start + _CANDIDATES]
        fresh = fresh[~_overlaps(boxes[:, kept], boxes[:, fresh], threshold).any(0)]
        beats = np.triu(_overlaps(boxes[:, fresh], boxes[:, fresh], threshold), 1)
        # A box stays unless a better one that stays beats it. Each round settles at least one more box.
        alive: Any = np.ones(len(fresh), bool)
        while ((survivors := ~beats[alive].any(0)) != alive).any():
            alive = survivors
        kept = np.concatenate([kept, fresh[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


@kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    check_rank(scores, "scores", 3)
    check_shape(boxes, "boxes", (len(scores), scores.shape[2], 4))
    limit = 0 if max_per_class is None else max(0, scalar(max_per_class, "max_output_boxes_per_class"))
    threshold = 0.0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must lie in [0, 1], got {threshold}")
    if center_point_box:
        centre, size = boxes[..., :2], boxes[..., 2:]
        low, high = centre - size / 2, centre + size / 2
    else:
        corner, opposite = boxes[..., :2], boxes[..., 2:]
        low, high = np.minimum(corner, opposite), np.maximum(corner, opposite)
    table = np.concatenate([low, high, (high - low).prod(-1, keepdims=True)], -1).swapaxes(1, 2)
    eligible = (
        ~np.isnan(scores) if score_threshold is None else scores > scalar(score_threshold, "score_threshold")
    )
    selected = [np.empty((0, 3), np.int64)]
    for image, label in np.argwhere(eligible.any(2)):
        candidates = np.flatnonzero(eligible[image, label])
        order = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        kept = _suppress(table[image], order, limit, threshold)
        selected.append(np.stack(np.broadcast_arrays(image, label, kept), 1))
    return np.concatenate(selected)


record("NonMaxSuppression", lambda node: [None, 3])


def _bin_samples(start: float, extent: float, bins: int, ratio: int, pixels: int) -> tuple[Array, Array]:
    """Returns the two pixels around each sample on one axis, and their weights, as (bins, 2 * samples)."""
    count = ratio or max(math.ceil(extent / bins), 0)
    checked_shape((bins, count), _BYTES_PER_SAMPLE)
    position = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * (extent / bins)
    inside = (position >= -1) & (position <= pixels)
    low, fraction = np.divmod(np.clip(position, 0, pixels - 1), 1)
    index = np.hstack([low, np.minimum(low + 1, pixels - 1)]).astype(np.intp)
    return index, np.hstack([(1 - fraction) * inside, fraction * inside])


def _check_regions(x: Array, rois: Array, columns: int, spatial_scale: float) -> None:
    check_rank(x, "X", 4)
    check_rank(rois, "rois", 2)
    check_shape(rois, "rois", (len(rois), columns))
    if not (np.abs(rois * spatial_scale) < 2**24).all():
        raise ValueError("the scaled rois must be finite and below 2**24")


@kernel("RoiAlign")
@widened
def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Node,
) -> Array:
    one_of(coordinate_transformation_mode, ("half_pixel", "output_half_pixel"), "the coordinate mode")
    half_pixel = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    _check_regions(x, rois, 4, spatial_scale)
    check_shape(images, "batch_indices", (len(rois),))
    check_range(images, "batch_indices", 0, len(x) - 1)
    one_of(mode, ("avg", "max"), "mode")
    bins = positive(output_height, "output_height"), positive(output_width, "output_width")
    y = np.zeros(checked_shape((len(rois), x.shape[1], *bins), x.itemsize), x.dtype)
    corners = rois * spatial_scale - (0.5 if half_pixel else 0)
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if half_pixel else np.maximum(extents, 1)
    for i, image in enumerate(images if x.size else ()):
        pooled = x[image]
        # A region lists x before y, and the image has its rows first.
        samples = [
            _bin_samples(corners[i, 1 - a], extents[i, 1 - a], bins[a], sampling_ratio, x.shape[2 + a])
            for a in (0, 1)
        ]
        (rows, row_weights), (columns, column_weights) = samples
        if not rows.size or not columns.size:
            continue
        # Both the mean and the largest weighted pixel separate into one pass for each axis.
        left = columns.min()
        pooled = pooled[:, :, left : columns.max() + 1]
        checked_shape((len(pooled), rows.size, max(pooled.shape[2], 1)), x.itemsize)
        checked_shape((len(pooled), len(rows), columns.size), x.itemsize)
        terms = rows.shape[1] * columns.shape[1]
        dtype = accumulator(x.dtype, terms)
        reduce = np.sum if mode == "avg" else np.max
        pooled = reduce(pooled[:, rows] * row_weights[..., None].astype(dtype), 2)
        pooled = reduce(pooled[..., columns - left] * column_weights.astype(dtype), 3)
        samples_in_bin = terms / 4  # Each sample reads four pixels.
        y[i] = pooled / samples_in_bin if mode == "avg" else pooled
    return y


def _pooled_regions(node: Node, height: int, width: int) -> PartialShape:
    return [sizes_of(node, 1, 2)[0], sizes_of(node, 0, 4)[1], height, width]


record(
    "RoiAlign",
    lambda node: _pooled_regions(node, node.attribute("output_height"), node.attribute("output_width")),
    cases=image_cases.roi_align,
)


def _max_over_bins(x: Array, axis: int, start: int, end: int, bins: int) -> tuple[Array, Array]:
    """Returns the maxima of bins that may overlap, and which of the bins hold a pixel."""
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(end - start + 1, 1)) / bins)
    first, stop = (
        np.clip(edge.astype(np.intp) + start, 0, x.shape[axis])
        for edge in (np.floor(edges[:-1]), np.ceil(edges[1:]))
    )
    index = np.minimum(first + np.arange((stop - first).max(initial=1))[:, None], stop - 1)
    return x.take(index, axis).max(axis), first < stop


@kernel("MaxRoiPool")
@widened
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Array:
    _check_regions(x, rois, 5, spatial_scale)
    check_range(rois[:, 0], "the batch index of a roi", 0, len(x) - 1)
    height, width = per_axis(pooled_shape, "pooled_shape", 2, 1)
    y = np.zeros(checked_shape((len(rois), x.shape[1], height, width), x.itemsize), x.dtype)
    scaled = rois[:, 1:] * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.intp)
    for i, (left, top, right, bottom) in enumerate(corners if x.size else ()):
        pooled, rows = _max_over_bins(x[int(rois[i, 0])], 1, top, bottom, height)
        pooled, columns = _max_over_bins(pooled, 2, left, right, width)
        y[i] = np.where(rows[:, None] & columns, pooled, 0)
    return y


record("MaxRoiPool", lambda node: _pooled_regions(node, *node.attributes["pooled_shape"]))
