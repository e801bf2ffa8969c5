"""Linear quantization, and the products of quantized tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from onnx_light import Array, DType, Node, kernel

from .._records import (
    input_shape,
    record,
)
from .._support import (
    Dtype,
    along,
    axis_of,
    ceil_divide,
    check_broadcast,
    check_shape,
    is_float,
    numpy_dtype,
    positive,
    scalar,
    widen,
)
from .._work import conv_work, product_work
from ..arithmetic.casting import bit_width, convert
from ..arithmetic.linear_algebra import matmul, matmul_shape, product_shape
from ..layers.convolution import conv, conv_shape


def _spread(values: Array, name: str, x: Array, axis: int, block_size: int = 0) -> Array:
    """Shapes the scales or zero points of a tensor, of an axis or of its blocks to broadcast against `x`."""
    if values.size == 1 and (values.ndim <= 1 or not block_size):
        return values.reshape(())
    axis = axis_of(axis, x.ndim)
    if not block_size:
        check_shape(values, name, x.shape[axis : axis + 1])
        return along(values, axis, x.ndim)
    count = ceil_divide(x.shape[axis], positive(block_size, "block_size"))
    check_shape(values, name, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return values.take(np.arange(x.shape[axis]) // block_size, axis)


def _round_and_saturate(x: Array, zero: Array | int, to: Dtype) -> Array:
    """Ties go to even before the zero point is added. NaN becomes the lowest value."""
    bits = bit_width(to)
    low = 0 if to.name.startswith("u") else -(2 ** (bits - 1))
    y = np.rint(x.astype(np.float64) if bits > 16 else widen(x)) + zero
    return convert(np.minimum(np.fmax(y, low), low + 2**bits - 1), to)


@kernel("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    node: Node,
) -> Array:
    to = numpy_dtype(output_dtype or DType.UINT8) if zero_point is None else zero_point.dtype
    if output_dtype and numpy_dtype(output_dtype) != to:
        raise ValueError(f"output_dtype is {numpy_dtype(output_dtype)}, but the zero point is {to}")
    exact = numpy_dtype(precision) if precision else scale.dtype
    if exact.itemsize == 1 or not is_float(exact):
        exact = np.dtype(np.float32 if is_float(exact) else np.float64)
    steps = widen(convert(x, exact) / _spread(convert(scale, exact), "y_scale", x, axis, block_size))
    zero = np.zeros((), np.float32) if zero_point is None else zero_point.astype(np.float32)
    zero = _spread(zero, "y_zero_point", x, axis, block_size)
    if is_float(to):
        return convert(steps if zero_point is None else steps + zero, to, bool(saturate), opset=node.opset)
    return _round_and_saturate(steps, zero, to)


def _quantized_type(node: Node) -> int:
    zero_point = node.optional(2)
    return zero_point.dtype if zero_point else node.attribute("output_dtype") or DType.UINT8


record("QuantizeLinear", input_shape, dtype=_quantized_type)


@kernel("DequantizeLinear")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = x.astype(np.float32)
    if zero_point is not None:
        zero = _spread(zero_point, "x_zero_point", x, axis, block_size)
        if x.itemsize < 4:
            y -= zero.astype(np.float32)
        else:
            y = (x.astype(np.int64) - zero).astype(np.float32)
    y *= _spread(widen(scale), "x_scale", x, axis, block_size)
    return y.astype(numpy_dtype(output_dtype) if output_dtype else scale.dtype, copy=False)


record(
    "DequantizeLinear", input_shape, dtype=lambda node: node.attribute("output_dtype") or node.input(1).dtype
)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    # All zeros would give a scale of 0, which nothing can be divided by.
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero = _round_and_saturate(-low / scale, 0, np.dtype(np.uint8))
    return _round_and_saturate(x / scale, zero, zero.dtype), scale, zero


record("DynamicQuantizeLinear", shapes=lambda node: [node.input(0).shape, (), ()])


def _centred(x: Array, zero: Array | None) -> Array:
    """Subtracts the zero point. In float64 the sums of 8-bit products are exact, and BLAS computes them."""
    if zero is None:
        return x.astype(np.float64)
    if zero.size == 1:
        zero = zero.reshape(())
    elif np.broadcast_shapes(x.shape, zero.shape) != x.shape:
        raise ValueError(f"a zero point of shape {zero.shape} does not suit a tensor of shape {x.shape}")
    return x.astype(np.float64) - zero.astype(np.float64)


def _per_row(values: Array | None) -> Any:
    """Returns a left operand's scales or zero points, shaped to broadcast along its rows."""
    if values is None:
        return None
    if values.size == 1:
        return values.reshape(())
    return values[:, None] if values.ndim == 1 else values


def _to_int32(x: Array) -> Array:
    return np.asarray(x).astype(np.int64).astype(np.int32)


def _requantize(sums: Array, multiplier: Array, zero: Array) -> Array:
    check_broadcast(np.asarray(multiplier), "the scales", sums.shape)
    check_broadcast(zero, "y_zero_point", sums.shape)
    y = sums.astype(np.float32) * multiplier
    if is_float(zero.dtype):
        return convert(y + widen(zero), zero.dtype)
    return _round_and_saturate(y, zero, zero.dtype)


@kernel("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    return _to_int32(matmul(_centred(a, _per_row(a_zero)), _centred(b, b_zero)))


record("MatMulInteger", matmul_shape, multiply_adds=product_work)


@kernel("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    sums = matmul(_centred(a, _per_row(a_zero)), _centred(b, b_zero))
    b_scale = b_scale.reshape(()) if b_scale.size == 1 else b_scale
    multiplier = widen(_per_row(a_scale)) * widen(b_scale) / widen(_per_row(y_scale))
    return _requantize(sums, multiplier, _per_row(y_zero))


record(
    "QLinearMatMul",
    lambda node: product_shape(input_shape(node, 0), input_shape(node, 3)),
    multiply_adds=product_work,
)


@kernel("ConvInteger")
def conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **window: Any
) -> Array:
    x_zero = None if x_zero is None else np.array(scalar(x_zero, "x_zero_point"))
    w_zero = None if w_zero is None else _spread(w_zero, "w_zero_point", w, 0)
    return _to_int32(conv(_centred(x, x_zero), _centred(w, w_zero), **window))


record("ConvInteger", conv_shape, multiply_adds=conv_work)


@kernel("QLinearConv")
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **window: Any,
) -> Array:
    sums = conv_integer(x, w, x_zero, w_zero, **window)
    if bias is not None:
        sums += _spread(bias, "B", sums, 1)
    multiplier = (
        scalar(x_scale, "x_scale") * _spread(w_scale, "w_scale", sums, 1) / scalar(y_scale, "y_scale")
    )
    return _requantize(sums, multiplier, _spread(y_zero, "y_zero_point", sums, 1))


record("QLinearConv", partial(conv_shape, weight=3), multiply_adds=partial(conv_work, weight=3))
