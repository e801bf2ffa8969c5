"""Arithmetic, comparisons, logic and the elementary functions."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Kernel, kernel

from .._support import as_float, is_float, one_of, scalar, widen, widened
from ._erf import erf

_UNARY: dict[str, Callable[[Array], Array]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": lambda x: erf(as_float(x)),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}


def _check_same_dtype(*inputs: Array) -> None:
    if any(x.dtype != inputs[0].dtype for x in inputs):
        raise ValueError(f"the inputs must share a dtype, got {', '.join(str(x.dtype) for x in inputs)}")


def _unary(op_type: str, function: Callable[[Array], Array]) -> Kernel:
    def unary(x: Array) -> Array:
        return function(widen(x)).astype(x.dtype, copy=False)

    return kernel(op_type)(unary)


def _binary(op_type: str, function: Callable[[Array, Array], Array]) -> Kernel:
    def binary(a: Array, b: Array) -> Array:
        _check_same_dtype(a, b)
        return function(a, b)

    return kernel(op_type)(binary)


KERNELS = [*(_unary(*item) for item in _UNARY.items()), *(_binary(*item) for item in _BINARY.items())]


def _check_divisor(a: Array, b: Array) -> None:
    _check_same_dtype(a, b)
    if not is_float(b.dtype) and a.size and not b.all():
        raise ValueError("integer division by zero")


@kernel("Div")
def div(a: Array, b: Array) -> Array:
    _check_divisor(a, b)
    # ONNX rounds integers toward zero and NumPy down; without the remainder there is nothing to round.
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


@kernel("Mod")
def mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    _check_divisor(a, b)
    return (np.fmod if fmod else np.mod)(widen(a), widen(b)).astype(a.dtype, copy=False)


def _integer_power(base: Array, exponent: Array) -> Array:
    # A negative power truncates to 0 unless the base is 1 or -1, where only its parity matters.
    negative = exponent < 0
    magnitude = np.where(negative, exponent & 1, exponent).astype(np.uint64)
    power = np.power(base.astype(np.uint64), magnitude).astype(base.dtype)
    return np.where(negative & (np.abs(base) != 1), 0, power)


@kernel("Pow")
@widened
def pow_(x: Array, y: Array) -> Array:
    if is_float(x.dtype):
        if y.size == 1 and y.ndim <= x.ndim and y.item() == 2:
            return x * x
        return np.power(x, y if y.dtype == x.dtype else y.astype(np.float64))
    if not is_float(y.dtype):
        return _integer_power(x, y)
    whole = (y == np.rint(y)) & (np.abs(y) < 64)
    exact = _integer_power(x, np.where(whole, y, 0).astype(np.int64))
    return np.where(whole, exact, np.power(x, y, dtype=np.float64).astype(x.dtype))


@kernel("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    one_of(direction, ("LEFT", "RIGHT"), "direction")
    # For a count that is negative or too large NumPy leaves only the sign, as ONNX asks.
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


@kernel("Max")
@widened
def max_(*inputs: Array) -> Array:
    _check_same_dtype(*inputs)
    return functools.reduce(np.maximum, inputs)


@kernel("Min")
@widened
def min_(*inputs: Array) -> Array:
    _check_same_dtype(*inputs)
    return functools.reduce(np.minimum, inputs)


@kernel("Sum")
@widened
def sum_(*inputs: Array) -> Array:
    return functools.reduce(np.add, inputs)


@kernel("Mean")
@widened
def mean_(*inputs: Array) -> Array:
    return functools.reduce(np.add, inputs) / len(inputs)


@kernel("Clip", until=10)
@widened
def clip_by_attributes(
    x: Array, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Array:
    return np.minimum(np.maximum(x, min), max)


@kernel("Clip", since=11)
@widened
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    if low is not None:
        x = np.maximum(x, scalar(low, "min"))
    return x if high is None else np.minimum(x, scalar(high, "max"))


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    _check_same_dtype(x, y)
    return np.where(condition, x, y)


@kernel("IsNaN")
def is_nan(x: Array) -> Array:
    return np.isnan(widen(x))


@kernel("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = widen(x)
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))
