"""Operators that make a tensor from a description."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, kernel

from .._support import (
    along,
    axis_of,
    check_rank,
    checked_shape,
    ints,
    is_float,
    numpy_dtype,
    positive,
    scalar,
    widen,
)


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    value = np.zeros(1, np.float32) if value is None else value
    if value.size != 1:
        raise ValueError(f"value must hold one element, got shape {value.shape}")
    return np.full(checked_shape(ints(shape), value.itemsize), value.reshape(()), value.dtype)


@kernel("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    check_rank(x, "the input", 2)
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else numpy_dtype(dtype))


@kernel("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or not math.isfinite((last - first) / step):
        raise ValueError(f"the range from {first} to {last} by {step} does not end")
    count = math.ceil((last - first) / step) if is_float(start.dtype) else -((first - last) // step)
    return (first + np.arange(*checked_shape([max(count, 0)], 8)) * step).astype(start.dtype, copy=False)


def _one_hot(indices: Array, depth: Array, values: Array, axis: int, wrap: bool) -> Array:
    size = scalar(depth, "depth")
    classes = positive(int(size) if math.isfinite(size) else 0, "depth")
    if values.size != 2:
        raise ValueError(f"values must hold two elements, got shape {values.shape}")
    checked_shape((*indices.shape, classes), 8)
    axis = axis_of(axis, indices.ndim + 1)
    hot = np.expand_dims(widen(indices).astype(np.int64), axis)
    if wrap:
        hot = np.where(hot < 0, hot + classes, hot)
    return np.where(hot == along(np.arange(classes), axis, hot.ndim), values.ravel()[1:], values.ravel()[:1])


@kernel("OneHot", until=10)
def one_hot_without_negatives(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    return _one_hot(indices, depth, values, axis, wrap=False)


@kernel("OneHot", since=11)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    return _one_hot(indices, depth, values, axis, wrap=True)
