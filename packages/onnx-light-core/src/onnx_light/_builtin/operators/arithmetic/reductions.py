"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnx_light import Array, Kernel, Node, kernel

from ...._contract.schema import CANNOT_TELL
from .. import _cases as cases
from .._records import PartialShape, input_shape, known_argument, record, unknown_sizes
from .._support import (
    Ints,
    as_float,
    at,
    axes_of,
    axis_of,
    highest,
    is_float,
    lowest,
    mean,
    scalar,
    total,
    widen,
    widened,
)

Axes = tuple[int, ...]


def _max(x: Array, axes: Axes) -> Array:
    return x.max(axes, keepdims=True, initial=lowest(x.dtype))


def _min(x: Array, axes: Axes) -> Array:
    return x.min(axes, keepdims=True, initial=highest(x.dtype))


def _mean(x: Array, axes: Axes) -> Array:
    if not x.size:  # ONNX leaves the mean of nothing open; the native kernels give 0
        return total(x, axes)
    if is_float(x.dtype):
        return mean(x, axes)
    # Quotients and remainders are summed apart, so nothing overflows; the result rounds toward zero.
    count = math.prod(x.shape[axis] for axis in axes)
    quotients, remainders = np.divmod(x if x.itemsize == 8 else x.astype(np.int64), count)
    carry, rest = np.divmod(total(remainders, axes), count)
    floor = total(quotients, axes) + carry
    return floor + ((floor < 0) & (rest != 0))


def _log_sum_exp(x: Array, axes: Axes) -> Array:
    x = as_float(x)
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(total(np.exp(x - peak), axes)) + peak


def _reduced_axes(axes: Ints | None, rank: int, noop_with_empty_axes: int) -> Axes:
    chosen = () if axes is None else axes_of(axes, rank)
    return chosen if chosen or noop_with_empty_axes else tuple(range(rank))


def _shape_without(node: Node, axes: Axes) -> PartialShape:
    shape = input_shape(node)
    if node.attribute("keepdims"):
        return [1 if axis in axes else dim for axis, dim in enumerate(shape)]
    return [dim for axis, dim in enumerate(shape) if axis not in axes]


def _reduction_shape(node: Node) -> PartialShape:
    try:
        listed = known_argument(node, "axes", 1)
    except CANNOT_TELL:
        if node.attribute("keepdims"):
            return unknown_sizes(node)
        raise
    axes = _reduced_axes(listed, len(input_shape(node)), node.attribute("noop_with_empty_axes"))
    return _shape_without(node, axes)


def _position_shape(node: Node) -> PartialShape:
    return _shape_without(node, axes_of([node.attribute("axis")], len(input_shape(node))))


def _reduction(op_type: str, function: Callable[[Array, Axes], Array], **case_options: Any) -> Kernel:
    """Declares a reduction by a function that keeps the reduced axes."""

    def reduce(
        x: Array, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        chosen = _reduced_axes(axes, x.ndim, noop_with_empty_axes)
        y = np.asarray(function(widen(x), chosen)).astype(x.dtype, copy=False)
        return y if keepdims else y.squeeze(chosen)

    record(op_type, _reduction_shape, cases=partial(cases.reduction, **case_options))
    return kernel(op_type)(reduce)


def _position(op_type: str, find: Callable[..., Array]) -> Kernel:
    def position(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        axis = axis_of(axis, x.ndim)
        if not x.shape[axis]:
            raise ValueError(f"axis {axis} of shape {x.shape} is empty")
        index = find(widen(np.flip(x, axis) if select_last_index else x), axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - index if select_last_index else index, np.int64)

    record(op_type, _position_shape, cases=cases.arg_reduction)
    return kernel(op_type)(position)


def _running(op_type: str, operation: np.ufunc, **fields: Any) -> Kernel:
    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        dim = axis_of(scalar(axis, "axis"), x.ndim)
        order = at(dim, slice(None, None, -1 if reverse else 1))
        y = operation.accumulate(widen(x[order]), dim, np.float64 if is_float(x.dtype) else x.dtype)
        if exclusive:
            y = np.roll(y, 1, dim)
            y[at(dim, slice(1))] = operation.identity
        return y[order].astype(x.dtype, copy=False)

    record(op_type, input_shape, **fields)
    return kernel(op_type)(running)


KERNELS = [
    _reduction("ReduceL1", lambda x, axes: total(np.abs(x), axes), integers=True),
    _reduction("ReduceL2", lambda x, axes: np.sqrt(total(np.square(x, dtype=np.float64), axes))),
    _reduction("ReduceLogSum", lambda x, axes: np.log(total(as_float(x), axes)), positive=True),
    _reduction("ReduceLogSumExp", _log_sum_exp),
    _reduction("ReduceMax", _max, integers=True, nan=True),
    _reduction("ReduceMean", _mean, nan=True),
    _reduction("ReduceMin", _min, integers=True, nan=True),
    _reduction("ReduceProd", lambda x, axes: x.prod(axes, x.dtype, keepdims=True), near_one=True),
    _reduction("ReduceSum", total, integers=True, nan=True, axes_input_since=13),
    _reduction("ReduceSumSquare", lambda x, axes: total(x * x, axes), integers=True),
    _position("ArgMax", np.argmax),
    _position("ArgMin", np.argmin),
    _running("CumSum", np.add, cases=cases.cumulative),
    _running("CumProd", np.multiply),
]


@kernel("LogCumSumExp")
@widened
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return np.logaddexp.accumulate(x, axis_of(axis, x.ndim), np.float64)


record("LogCumSumExp", input_shape)
