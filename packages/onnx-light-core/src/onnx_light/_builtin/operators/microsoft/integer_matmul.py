"""Products of 8-bit matrices, summed exactly and then scaled."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Node, kernel

from .._support import check_broadcast, check_rank, check_shape, widen
from .._work import product_work
from ..quantized.quantization import dynamic_quantize_linear, matmul_integer
from .common import DOMAIN, Inferred, dtype_of, gemm_shape, product_shape, schema_of, shape_of
from .qlinear import per_tensor, quantize


def _per_column(values: Array, name: str, b: Array) -> Array:
    if values.size == 1:
        return values.reshape(())
    check_broadcast(values, name, (*b.shape[:-2], 1, *b.shape[-1:]))
    return values


def _sums(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    a_zero = None if a_zero is None else per_tensor(a_zero, "a_zero_point")
    return matmul_integer(a, b, a_zero, None if b_zero is None else _per_column(b_zero, "b_zero_point", b))


@kernel("MatMulIntegerToFloat", DOMAIN)
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    sums = _sums(a, b, a_zero, b_zero)
    # onnxruntime's fusion passes on whatever two factors multiplied the sums, in either order.
    scales = [widen(scale.reshape(()) if scale.size == 1 else scale) for scale in (a_scale, b_scale)]
    for name, scale in zip(("a_scale", "b_scale"), scales, strict=True):
        check_broadcast(scale, name, sums.shape)
    check_shape(bias, "bias", b.shape[-1:])
    y = sums.astype(np.float32) * (scales[0] * scales[1])
    return (y if bias is None else y + widen(bias)).astype(a_scale.dtype, copy=False)


@kernel("DynamicQuantizeMatMul", DOMAIN)
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    quantized, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(quantized, b, a_scale, b_scale, a_zero, b_zero, bias)


@kernel("QGemm", DOMAIN)
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None = None,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    node: Node,
) -> Array:
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    a = a.T if transA else a
    b = b.T if transB else b
    sums = _sums(a, b, a_zero, b_zero)
    check_broadcast(c, "C", sums.shape)
    sums = (sums if c is None else sums + c).astype(np.float32)
    scale = alpha * per_tensor(a_scale, "a_scale") * _per_column(b_scale, "b_scale", b)
    if y_scale is None and y_zero is None:
        return sums * scale
    if y_scale is None or y_zero is None:
        raise ValueError("y_scale and y_zero_point must be given together")
    steps = sums * (scale / per_tensor(y_scale, "y_scale"))
    return quantize(steps, np.ones((), np.float32), y_zero, y_zero, node)


def _infer_to_float(node: Node) -> Inferred:
    return [(dtype_of(node, 2), product_shape(shape_of(node, 0), shape_of(node, 1)))]


def _zero_points_by_row(node: Node) -> str | None:
    if any(isinstance(size, int) and size != 1 for size in shape_of(node, 4) or ()):
        return "more than one zero point for A is not supported; quantize the activations per tensor"
    return None


def _infer_qgemm(node: Node) -> Inferred:
    return [(DType.FLOAT if node.optional(8) is None else dtype_of(node, 8), gemm_shape(node, 3))]


SCHEMAS = [
    schema_of(dynamic_quantize_matmul, _infer_to_float, multiply_adds=product_work),
    schema_of(
        matmul_integer_to_float, _infer_to_float, multiply_adds=product_work, unsupported=_zero_points_by_row
    ),
    schema_of(qgemm, _infer_qgemm, multiply_adds=product_work),
]
