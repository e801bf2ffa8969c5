"""MatMulBnb4: a product with weights in one of the two 4-bit formats of bitsandbytes.

A weight is an entry of a table of 16 numbers, times the largest magnitude in its block. The blocks run
through the whole N x K matrix, and the first weight of a byte is its high half.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from onnx_light import Array, Node, kernel

from .._cases import Call, Maker
from .._support import ceil_divide, check_shape, checked_shape, matrix_product, one_of, positive, widen
from .._work import product_work
from .common import DOMAIN, Inferred, dtype_of, schema_of, shape_of

_FP4_MAGNITUDES = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_FP4 = [*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES)]
# These are quantiles of the normal distribution, from the QLoRA paper.
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_TABLES = np.array([_FP4, _NF4], np.float32)  # by quant_type
_WEIGHTS_PER_PANEL = 1 << 18  # A float32 panel stays in the second-level cache.


def _weights(b: Array, absmax: Array, table: Array, block_size: int, start: int, stop: int) -> Array:
    """Returns the weights from `start` to `stop` of the flattened matrix."""
    pairs = b[start // 2 : ceil_divide(stop, 2)]
    codes = np.stack([pairs >> 4, pairs & 15], axis=1).ravel()[start % 2 :][: stop - start]
    return table.take(codes) * absmax.take(np.arange(start, stop) // block_size)


@kernel("MatMulBnb4", DOMAIN)
def matmul_bnb4(
    a: Array,
    b: Array,
    absmax: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Array:
    """Weights are expanded a panel at a time. `training_mode` changes no result."""
    table = _TABLES[one_of(quant_type, (0, 1), "quant_type")]
    if block_size < 16 or block_size & (block_size - 1):
        raise ValueError(f"block_size must be a power of two, at least 16, got {block_size}")
    count = positive(K, "K") * positive(N, "N")
    depth, columns = (K, N) if transB else (N, K)
    if a.shape[-1:] != (depth,):
        raise ValueError(f"the last dimension of A must be {depth}, got shape {a.shape}")
    if b.dtype != np.uint8:
        raise ValueError(f"B must be uint8, got {b.dtype}")
    b, absmax = b.ravel(), widen(absmax).ravel()
    check_shape(b, "B", (ceil_divide(count, 2),))
    check_shape(absmax, "absmax", (ceil_divide(count, block_size),))

    x = widen(a).reshape(math.prod(a.shape[:-1]), depth)
    y = np.zeros(checked_shape((len(x), columns), 8), x.dtype if transB else np.float64)
    step = max(16, _WEIGHTS_PER_PANEL // K)
    for first in range(0, N, step):
        last = min(first + step, N)
        panel = _weights(b, absmax, table, block_size, first * K, last * K).reshape(-1, K)
        if transB:
            y[:, first:last] = matrix_product(x, panel.T)
        else:
            y += matrix_product(x[:, first:last], panel)
    return y.reshape(*a.shape[:-1], columns).astype(a.dtype, copy=False)


def _infer(node: Node) -> Inferred:
    a, columns = shape_of(node), node.attributes.get("N" if node.attribute("transB") else "K")
    return [(dtype_of(node), (*a[:-1], columns) if a else None)]


def _cases(make: Maker) -> Iterator[Call]:
    for rows, depth, columns, block in (1, 64, 19, 64), (2, 48, 5, 32), (13, 1200, 70, 16), (5, 21, 3, 16):
        for quant_type in 0, 1:
            b = make.rng.integers(0, 256, ceil_divide(depth * columns, 2)).astype(np.uint8)
            inputs = [make(rows, depth), b, make(ceil_divide(depth * columns, block), positive=True)]
            yield inputs, {"K": depth, "N": columns, "block_size": block, "quant_type": quant_type}


SCHEMAS = [schema_of(matmul_bnb4, _infer, multiply_adds=product_work, cases=_cases)]
