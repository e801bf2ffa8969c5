"""Arithmetic, comparisons, logic and the elementary functions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnx_light import Array, Dim, Kernel, Node, Trait, Value, kernel

from ...._graph.dims import exact_quotient, never_negative
from ...._infer.elements import Elements, elements_of
from .. import _cases as cases
from .._records import Op, broadcast_shape, input_shape, int64s, number_like, record
from .._support import as_float, is_float, one_of, scalar, widen, widened
from ._erf import erf


def unary(op_type: str, *, since: int = 1, **case_options: Any) -> Callable[[Callable[..., Array]], Kernel]:
    """Declares an element-wise operator of one input whole: its record, and the function as its kernel.

    The function gets float32 in place of narrower floats. `case_options` are those of `_cases.unary`.
    """
    record(op_type, input_shape, traits=Trait.ELEMENT_WISE, cases=partial(cases.unary, **case_options))
    return lambda function: kernel(op_type, since=since)(widened(function))


def _record_broadcasting(op_types: str | list[str], **fields: Any) -> None:
    record(op_types, broadcast_shape, traits=Trait.ELEMENT_WISE, **fields)


def _check_same_dtype(*inputs: Array) -> None:
    if any(x.dtype != inputs[0].dtype for x in inputs):
        raise ValueError(f"the inputs must share a dtype, got {', '.join(str(x.dtype) for x in inputs)}")


def _unary_ufunc(op_type: str, ufunc: Callable[[Array], Array], **case_options: Any) -> Kernel:
    # The lambda keeps the ufunc's own keywords, such as `out`, from being taken for attributes.
    return unary(op_type, **case_options)(lambda x: ufunc(x))


def _binary_ufunc(op_type: str, ufunc: Callable[[Array, Array], Array], **fields: Any) -> Kernel:
    def binary(a: Array, b: Array) -> Array:
        _check_same_dtype(a, b)
        return ufunc(a, b)

    _record_broadcasting(op_type, **{"cases": cases.binary, **fields})
    return kernel(op_type)(binary)


def _on_sizes(function: Callable[..., Dim | None]) -> Callable[[Node], Elements]:
    """Makes the rule for a shape tensor from a function of one element of each input."""

    def rule(node: Node) -> Elements:
        length = len(elements_of(node.outputs[0]))
        operands = [elements_of(node.input(index)) for index in range(len(node.inputs))]
        stretched = [operand * length if len(operand) == 1 else operand for operand in operands]
        return tuple(None if None in row else function(*row) for row in zip(*stretched, strict=True))

    return rule


def _size_quotient(a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if a >= 0 and b > 0 else None
    return exact_quotient(a, b) if isinstance(b, int) else None


def _sizes_equal(a: Dim, b: Dim) -> int | None:
    if a == b:
        return 1
    return 0 if never_negative(a - b - 1) or never_negative(b - a - 1) else None


KERNELS = [
    _unary_ufunc("Abs", np.abs),
    _unary_ufunc("Acos", np.arccos),
    _unary_ufunc("Acosh", np.arccosh, positive=True),
    _unary_ufunc("Asin", np.arcsin),
    _unary_ufunc("Asinh", np.arcsinh),
    _unary_ufunc("Atan", np.arctan),
    _unary_ufunc("Atanh", np.arctanh),
    _unary_ufunc("BitwiseNot", np.invert),
    _unary_ufunc("Ceil", np.ceil),
    _unary_ufunc("Cos", np.cos),
    _unary_ufunc("Cosh", np.cosh),
    _unary_ufunc("Erf", lambda x: erf(as_float(x))),
    _unary_ufunc("Exp", np.exp),
    _unary_ufunc("Expm1", np.expm1),
    _unary_ufunc("Floor", np.floor),
    _unary_ufunc("Log", np.log, positive=True),
    _unary_ufunc("Log1p", np.log1p, positive=True),
    _unary_ufunc("Neg", np.negative),
    _unary_ufunc("Not", np.logical_not),
    _unary_ufunc("Reciprocal", np.reciprocal),
    _unary_ufunc("Round", np.rint),
    _unary_ufunc("Sign", np.sign, nan=False),
    _unary_ufunc("Sin", np.sin),
    _unary_ufunc("Sinh", np.sinh),
    _unary_ufunc("Sqrt", np.sqrt, positive=True),
    _unary_ufunc("Tan", np.tan),
    _unary_ufunc("Tanh", np.tanh),
    _binary_ufunc("Add", np.add, elements=_on_sizes(operator.add)),
    _binary_ufunc("And", np.logical_and),
    _binary_ufunc("BitwiseAnd", np.bitwise_and),
    _binary_ufunc("BitwiseOr", np.bitwise_or),
    _binary_ufunc("BitwiseXor", np.bitwise_xor),
    _binary_ufunc("Equal", np.equal, elements=_on_sizes(_sizes_equal)),
    _binary_ufunc("Greater", np.greater),
    _binary_ufunc("GreaterOrEqual", np.greater_equal),
    _binary_ufunc("Less", np.less),
    _binary_ufunc("LessOrEqual", np.less_equal),
    _binary_ufunc("Mul", np.multiply, elements=_on_sizes(operator.mul), cases=cases.multiplication),
    _binary_ufunc("Or", np.logical_or),
    _binary_ufunc("Sub", np.subtract, elements=_on_sizes(operator.sub)),
    _binary_ufunc("Xor", np.logical_xor),
]


def _check_divisor(a: Array, b: Array) -> None:
    _check_same_dtype(a, b)
    if not is_float(b.dtype) and a.size and not b.all():
        raise ValueError("integer division by zero")


@kernel("Div")
def div(a: Array, b: Array) -> Array:
    _check_divisor(a, b)
    # ONNX rounds integers toward zero and NumPy down; without the remainder there is nothing to round.
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


_record_broadcasting("Div", elements=_on_sizes(_size_quotient), cases=cases.binary)


@kernel("Mod")
def mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    _check_divisor(a, b)
    return (np.fmod if fmod else np.mod)(widen(a), widen(b)).astype(a.dtype, copy=False)


_record_broadcasting("Mod", cases=cases.remainder)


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
    # A whole exponent gives an exact result. From 64 on, any base but 0, 1 and -1 overflows anyway.
    whole = (y == np.rint(y)) & (np.abs(y) < 64)
    exact = _integer_power(x, np.where(whole, y, 0).astype(np.int64))
    return np.where(whole, exact, np.power(x, y, dtype=np.float64).astype(x.dtype))


_record_broadcasting("Pow", cases=cases.power)


@kernel("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    one_of(direction, ("LEFT", "RIGHT"), "direction")
    # For a count that is negative or too large NumPy leaves only the sign, as ONNX asks.
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


_record_broadcasting("BitShift", cases=cases.shifts)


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


def _expand_in_pairs(node: Node, op: Op) -> list[Value] | None:
    inputs = [value for value in node.inputs if value]
    if len(inputs) == 2 and node.op_type != "Sum":
        return None
    return [functools.reduce(partial(op, "Add" if node.op_type == "Sum" else node.op_type), inputs)]


def _expand_mean(node: Node, op: Op) -> list[Value]:
    total = functools.reduce(partial(op, "Add"), node.inputs[1:], node.input(0))
    return [op("Div", total, number_like(total, len(node.inputs)))]


_record_broadcasting(["Max", "Min", "Sum"], expand=_expand_in_pairs, cases=cases.variadic)
_record_broadcasting("Mean", expand=_expand_mean, cases=partial(cases.variadic, extremes=False))

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@kernel("Clip", until=10)
@widened
def clip_by_attributes(x: Array, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT) -> Array:
    return np.minimum(np.maximum(x, min), max)


@kernel("Clip", since=11)
@widened
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    if low is not None:
        x = np.maximum(x, scalar(low, "min"))
    return x if high is None else np.minimum(x, scalar(high, "max"))


def _expand_clip(node: Node, op: Op) -> list[Value] | None:
    y = node.input(0)
    for op_type, bound in ("Max", node.optional(1)), ("Min", node.optional(2)):
        if bound is not None and bound.rank != 0:
            bound = op("Reshape", bound, int64s())
        if bound is not None:
            y = op(op_type, y, bound)
    return [y] if node.opset >= 11 else None


record("Clip", input_shape, traits=Trait.ELEMENT_WISE, expand=_expand_clip, cases=cases.clip)


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    _check_same_dtype(x, y)
    return np.where(condition, x, y)


record(
    "Where",
    broadcast_shape,
    traits=Trait.ELEMENT_WISE | Trait.MOVEMENT,
    elements=_on_sizes(lambda condition, a, b: a if condition else b),
    cases=cases.where,
)


@kernel("IsNaN")
def is_nan(x: Array) -> Array:
    return np.isnan(widen(x))


@kernel("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = widen(x)
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


record(["IsNaN", "IsInf"], input_shape, traits=Trait.ELEMENT_WISE, cases=cases.unary)
