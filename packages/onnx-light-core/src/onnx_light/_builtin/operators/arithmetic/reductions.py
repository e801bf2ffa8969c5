"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Kernel, kernel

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


# Each keeps the reduced axes.
_REDUCTIONS: dict[str, Callable[[Array, Axes], Array]] = {
    "ReduceL1": lambda x, axes: total(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(np.square(x, dtype=np.float64), axes)),
    "ReduceLogSum": lambda x, axes: np.log(total(as_float(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True, initial=lowest(x.dtype)),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=highest(x.dtype)),
    "ReduceProd": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


def _reduction(op_type: str, function: Callable[[Array, Axes], Array]) -> Kernel:
    def reduce(
        x: Array, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        chosen = () if axes is None else axes_of(axes, x.ndim)
        if not chosen and not noop_with_empty_axes:
            chosen = tuple(range(x.ndim))
        y = np.asarray(function(widen(x), chosen)).astype(x.dtype, copy=False)
        return y if keepdims else y.squeeze(chosen)

    return kernel(op_type)(reduce)


def _position(op_type: str, find: Callable[..., Array]) -> Kernel:
    def position(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        axis = axis_of(axis, x.ndim)
        if not x.shape[axis]:
            raise ValueError(f"axis {axis} of shape {x.shape} is empty")
        index = find(widen(np.flip(x, axis) if select_last_index else x), axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - index if select_last_index else index, np.int64)

    return kernel(op_type)(position)


def _running(op_type: str, operation: np.ufunc) -> Kernel:
    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        dim = axis_of(scalar(axis, "axis"), x.ndim)
        order = at(dim, slice(None, None, -1 if reverse else 1))
        y = operation.accumulate(widen(x[order]), dim, np.float64 if is_float(x.dtype) else x.dtype)
        if exclusive:
            y = np.roll(y, 1, dim)
            y[at(dim, slice(1))] = operation.identity
        return y[order].astype(x.dtype, copy=False)

    return kernel(op_type)(running)


KERNELS = [
    *(_reduction(*item) for item in _REDUCTIONS.items()),
    _position("ArgMax", np.argmax),
    _position("ArgMin", np.argmin),
    _running("CumSum", np.add),
    _running("CumProd", np.multiply),
]


@kernel("LogCumSumExp")
@widened
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return np.logaddexp.accumulate(x, axis_of(axis, x.ndim), np.float64)
