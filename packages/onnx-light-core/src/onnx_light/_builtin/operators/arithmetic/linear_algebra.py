"""Matrix products."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Node, broadcast, kernel

from ...._graph import Shape
from .. import _cases as cases
from .._records import PartialShape, input_shape, record, sizes_of
from .._support import (
    check_broadcast,
    check_range,
    check_rank,
    check_shape,
    is_float,
    matrix_product,
    widened,
)
from .._work import product_work


@kernel("MatMul")
@widened
def matmul(a: Array, b: Array) -> Array:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.ndim > 2 and b.ndim == 2 and a.size:
        # One large product, where NumPy would make one for each batch entry.
        return matrix_product(a.reshape(-1, len(b)), b).reshape(*a.shape[:-1], b.shape[1])
    return matrix_product(a, b)


def product_shape(a: Shape, b: Shape) -> PartialShape:
    """Returns the shape of `numpy.matmul`'s result, in which a vector leaves no axis."""
    rows = a[-2:-1]
    columns = b[-1:] if len(b) > 1 else ()
    return [*broadcast(a[:-2], b[:-2]), *rows, *columns]


def matmul_shape(node: Node) -> PartialShape:
    return product_shape(input_shape(node, 0), input_shape(node, 1))


record("MatMul", matmul_shape, multiply_adds=product_work, cases=cases.matmul)


def _scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    whole = not is_float(x.dtype) and float(factor).is_integer() and abs(factor) < 2**63
    return x * (np.array(int(factor)).astype(x.dtype) if whole else factor)


@kernel("Gemm", since=29)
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
    if transA and a.ndim > 1:
        a = a.swapaxes(-1, -2)
    y = _scaled(matmul(a, b.T if transB else b), alpha)
    check_broadcast(c, "C", y.shape)
    return y if c is None or beta == 0 else y + _scaled(c, beta)


@kernel("Gemm", until=28)
def gemm_of_matrices(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    check_rank(a, "A", 2)
    return gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


def _gemm_shape(node: Node) -> PartialShape:
    a = sizes_of(node, 0, 2) if node.opset < 29 else input_shape(node)
    columns = sizes_of(node, 1, 2)[0 if node.attribute("transB") else 1]
    if node.attribute("transA") and len(a) > 1:
        return [*a[:-2], a[-1], columns]
    return [*a[:-1], columns]


record("Gemm", _gemm_shape, multiply_adds=product_work, cases=cases.gemm)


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
        y[rows, selections] = matrix_product(x[rows], weights[group])
    return y if bias is None else y + bias[groups]


def _grouped_matmul_shape(node: Node) -> PartialShape:
    return [*sizes_of(node, 2, 2), sizes_of(node, 1, 3)[1 if node.attribute("transB") else 2]]


record("GroupedMatMul", _grouped_matmul_shape, multiply_adds=product_work)


@kernel("Det")
@widened
def det(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"expected square matrices, got shape {x.shape}")
    return np.linalg.det(x)


record("Det", lambda node: input_shape(node)[:-2])
