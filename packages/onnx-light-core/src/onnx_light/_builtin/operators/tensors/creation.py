"""Operators that make a tensor from a description."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, Dim, DType, Node, kernel

from ...._graph.dims import never_negative
from ...._infer.elements import elements_of
from .. import _cases as cases
from .._records import (
    PartialShape,
    dtype_attribute,
    given_size,
    given_sizes,
    input_shape,
    record,
    sizes_of,
)
from .._support import (
    along,
    axis_of,
    ceil_divide,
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


def _filler(node: Node) -> Array:
    return np.asarray(node.attributes.get("value", np.float32(0)))


record(
    "ConstantOfShape",
    lambda node: given_sizes(node, 0),
    dtype=lambda node: DType.of(_filler(node).dtype),
    elements=lambda node: [int(_filler(node).item())] * len(elements_of(node.outputs[0])),
)


@kernel("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    check_rank(x, "the input", 2)
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else numpy_dtype(dtype))


record("EyeLike", lambda node: sizes_of(node, 0, 2), dtype=dtype_attribute("dtype"))


@kernel("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or not math.isfinite((last - first) / step):
        raise ValueError(f"the range from {first} to {last} by {step} does not end")
    count = math.ceil((last - first) / step) if is_float(start.dtype) else ceil_divide(last - first, step)
    (count,) = checked_shape([max(count, 0)], 8)
    return (first + np.arange(count) * step).astype(start.dtype, copy=False)


def _range_shape(node: Node) -> PartialShape:
    try:
        (start,), (limit,), (delta,) = (elements_of(node.input(index)) for index in range(3))
    except ValueError:
        return [None]
    if isinstance(start, int) and isinstance(limit, int) and isinstance(delta, int):
        return [len(range(start, limit, delta))]
    if start is not None and limit is not None and delta == 1 and never_negative(limit - start):
        return [limit - start]
    return [None]


record("Range", _range_shape, cases=cases.ranges)


@kernel("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1, node: Node) -> Array:
    size = scalar(depth, "depth")
    classes = positive(int(size) if math.isfinite(size) else 0, "depth")
    if values.size != 2:
        raise ValueError(f"values must hold two elements, got shape {values.shape}")
    checked_shape((*indices.shape, classes), 8)
    axis = axis_of(axis, indices.ndim + 1)
    hot = np.expand_dims(widen(indices).astype(np.int64), axis)
    if node.opset >= 11:  # Before that, a negative index selects no class.
        hot = np.where(hot < 0, hot + classes, hot)
    return np.where(hot == along(np.arange(classes), axis, hot.ndim), values.ravel()[1:], values.ravel()[:1])


def _one_hot_shape(node: Node) -> PartialShape:
    shape: list[Dim | None] = list(input_shape(node))
    depth = node.input(1).constant
    classes = given_size(node, 1) if depth is None else int(scalar(depth, "depth"))
    shape.insert(axis_of(node.attribute("axis"), len(shape) + 1), classes)
    return shape


record("OneHot", _one_hot_shape)
