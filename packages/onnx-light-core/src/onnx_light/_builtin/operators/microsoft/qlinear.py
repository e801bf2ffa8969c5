"""Operators on 8-bit tensors: each dequantizes, computes in float32 and quantizes again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_light import Array, DType, Node, Value, broadcast, kernel

from .._support import axis_of, check_rank, scalar
from .._translation import Op
from .._window import window_counts
from ..arithmetic.activations import leaky_relu, sigmoid, softmax
from ..layers.pooling import average_pool, global_average_pool
from ..quantized.quantization import dequantize_linear, quantize_linear
from .common import DOMAIN, Inferred, dtype_of, like_input, plus, schema_of, shape_of


def per_tensor(values: Array, name: str) -> Array:
    scalar(values, name)
    return values.reshape(())


def dequantize(x: Array, scale: Array, zero: Array | None) -> Array:
    zero = None if zero is None else per_tensor(zero, "a zero point")
    return dequantize_linear(x, per_tensor(scale, "a scale"), zero)


def quantize(y: Array, scale: Array, zero: Array | None, like: Array, node: Node) -> Array:
    zero = np.zeros((), like.dtype) if zero is None else per_tensor(zero, "the output's zero point")
    return quantize_linear(np.asarray(y), per_tensor(scale, "the output's scale"), zero, node=node)


# Without `axis` the documentation allows only one scale; given several, onnxruntime takes axis 1.
@kernel("QuantizeLinear", DOMAIN)
def quantize_tensor(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, node: Node) -> Array:
    return quantize_linear(x, scale, zero, axis=axis, precision=DType.FLOAT, node=node)


@kernel("DequantizeLinear", DOMAIN)
def dequantize_tensor(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1) -> Array:
    return dequantize_linear(x, scale, zero, axis=axis)


def _binary(
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    node: Node,
) -> Array:
    combine = np.add if node.op_type == "QLinearAdd" else np.multiply
    y = combine(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return quantize(y, y_scale, y_zero, a, node)


qlinear_add = kernel("QLinearAdd", DOMAIN)(_binary)
qlinear_mul = kernel("QLinearMul", DOMAIN)(_binary)


@kernel("QLinearSigmoid", DOMAIN)
def qlinear_sigmoid(
    x: Array, x_scale: Array, x_zero: Array | None, y_scale: Array, y_zero: Array | None = None, *, node: Node
) -> Array:
    return quantize(sigmoid(dequantize(x, x_scale, x_zero)), y_scale, y_zero, x, node)


@kernel("QLinearLeakyRelu", DOMAIN)
def qlinear_leaky_relu(
    x: Array,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    alpha: float = 0.01,
    node: Node,
) -> Array:
    return quantize(leaky_relu(dequantize(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x, node)


@kernel("QLinearSoftmax", DOMAIN)
def qlinear_softmax(
    x: Array,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    opset: int,
    axis: int = -1,
    node: Node,
) -> Array:
    """`opset` is that of the Softmax that was quantized: before 13, all axes from `axis` on count as one."""
    values, axis = dequantize(x, x_scale, x_zero), axis_of(axis, x.ndim)
    if opset < 13:
        values = values.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    return quantize(softmax(values, axis=axis).reshape(x.shape), y_scale, y_zero, x, node)


@kernel("QLinearGlobalAveragePool", DOMAIN)
def qlinear_global_average_pool(
    x: Array,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    channels_last: int = 0,
    node: Node,
) -> Array:
    check_rank(x, "X", 3, or_more=True)
    channels = -1 if channels_last else 1
    y = global_average_pool(np.moveaxis(dequantize(x, x_scale, x_zero), channels, 1))
    return quantize(np.moveaxis(y, 1, channels), y_scale, y_zero, x, node)


@kernel("QLinearAveragePool", DOMAIN)
def qlinear_average_pool(
    x: Array,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    node: Node,
) -> Array:
    check_rank(x, "X", 3, or_more=True)
    channels = -1 if channels_last else 1
    values = np.moveaxis(dequantize(x, x_scale, x_zero), channels, 1)
    window: dict[str, Any] = {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "pads": pads, "strides": strides}
    y = average_pool(values, kernel_shape=kernel_shape, count_include_pad=count_include_pad, **window)
    return quantize(np.moveaxis(y, 1, channels), y_scale, y_zero, x, node)


@kernel("QLinearConcat", DOMAIN)
def qlinear_concat(y_scale: Array, y_zero: Array, *inputs: Array, axis: int, node: Node) -> Array:
    if not inputs or len(inputs) % 3:
        raise ValueError(
            f"expected a tensor, a scale and a zero point for each part, got {len(inputs)} inputs"
        )
    parts = [dequantize(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return quantize(np.concatenate(parts, axis_of(axis, parts[0].ndim)), y_scale, y_zero, inputs[0], node)


@kernel("QLinearWhere", DOMAIN)
def qlinear_where(
    condition: Array,
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    node: Node,
) -> Array:
    y = np.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return quantize(y, y_scale, y_zero, a, node)


def _infer_binary(node: Node) -> Inferred:
    return [(dtype_of(node), broadcast(shape_of(node, 0), shape_of(node, 3)))]


def _infer_where(node: Node) -> Inferred:
    return [(dtype_of(node, 1), broadcast(*(shape_of(node, index) for index in (0, 1, 4))))]


def _infer_pool(node: Node) -> Inferred:
    shape, last = shape_of(node), node.attributes.get("channels_last")
    if shape is None or len(shape) < 3:
        return [(dtype_of(node), None)]
    image: Sequence[Any] = shape[1:-1] if last else shape[2:]
    if node.op_type == "QLinearGlobalAveragePool":
        image = (1,) * len(image)
    else:
        image = window_counts(image, node.attributes["kernel_shape"], node.attributes, pooling=True)
    return [(dtype_of(node), (shape[0], *image, shape[-1]) if last else (*shape[:2], *image))]


def _infer_concat(node: Node) -> Inferred:
    first = shape_of(node, 2)
    if not first:
        return [(dtype_of(node, 2), None)]
    axis = axis_of(node.attribute("axis"), len(first))
    shapes: list[Any] = [shape_of(node, index) for index in range(2, len(node.inputs), 3)]
    length = plus(*(shape[axis] if len(shape or ()) == len(first) else None for shape in shapes))
    return [(dtype_of(node, 2), (*first[:axis], length, *first[axis + 1 :]))]


def _infer_quantize(node: Node) -> Inferred:
    return [(DType.UINT8 if node.optional(2) is None else dtype_of(node, 2), shape_of(node))]


def _as_standard(node: Node, op: Op) -> list[Value] | None:
    """With float16, the standard operators would compute in that type."""
    return [op(node.op_type, *node.inputs, **node.attributes)] if dtype_of(node, 1) == DType.FLOAT else None


SCHEMAS = [
    schema_of(dequantize_tensor, lambda node: [(dtype_of(node, 1), shape_of(node))], expand=_as_standard),
    schema_of(quantize_tensor, _infer_quantize, expand=_as_standard),
    schema_of(qlinear_add, _infer_binary),
    schema_of(qlinear_mul, _infer_binary),
    schema_of(qlinear_average_pool, _infer_pool),
    schema_of(qlinear_global_average_pool, _infer_pool),
    schema_of(qlinear_concat, _infer_concat),
    schema_of(qlinear_leaky_relu, like_input),
    schema_of(qlinear_sigmoid, like_input),
    schema_of(qlinear_softmax, like_input),
    schema_of(qlinear_where, _infer_where),
]
