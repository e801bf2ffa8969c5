"""Matrix products."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, kernel

from .._support import check_broadcast, check_range, check_rank, check_shape, is_float, widened


@kernel("MatMul")
@widened
def matmul(a: Array, b: Array) -> Array:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.ndim > 2 and b.ndim == 2 and a.size:
        # One large product, where NumPy would make one for each batch entry.
        return (a.reshape(-1, len(b)) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    whole = not is_float(x.dtype) and float(factor).is_integer() and abs(factor) < 2**63
    return x * (np.array(int(factor)).astype(x.dtype) if whole else factor)


@kernel("Gemm")
@widened
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    check_rank(b, "B", 2)
    y = _scaled(matmul(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    check_broadcast(c, "C", y.shape)
    return y if c is None or beta == 0 else y + _scaled(c, beta)


@kernel("GroupedMatMul")
@widened
def grouped_matmul(
    x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    check_rank(weights, "weights", 3)
    check_rank(groups, "group_indices", 2)
    weights = weights.swapaxes(1, 2) if transB else weights
    count, inner, width = weights.shape
    check_shape(x, "the input", (len(groups), inner))
    check_shape(bias, "bias", (count, width))
    check_range(groups, "group_indices", 0, count - 1)
    y = np.empty((*groups.shape, width), x.dtype)
    for group in np.unique(groups):
        rows, selections = np.nonzero(groups == group)
        y[rows, selections] = x[rows] @ weights[group]
    return y if bias is None else y + bias[groups]


@kernel("Einsum")
@widened
def einsum(*inputs: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    terms, arrow, result = equation.partition("->")
    if terms.count(",") + 1 != len(inputs):
        raise ValueError(f"equation {equation!r} does not have {len(inputs)} operands")
    # ONNX sums over an ellipsis that the output leaves out; NumPy refuses to.
    summed = bool(arrow) and "..." in terms and "..." not in result
    y = np.einsum(f"{terms}->...{result}" if summed else equation, *inputs, optimize=len(inputs) > 1)
    return y.sum(tuple(range(y.ndim - len(result))), y.dtype) if summed else y


@kernel("Det")
@widened
def det(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"expected square matrices, got shape {x.shape}")
    return np.linalg.det(x)
