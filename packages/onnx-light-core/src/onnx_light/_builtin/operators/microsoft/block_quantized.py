"""Products with, and look-ups in, weights of a few bits that have a scale for each block."""

from __future__ import annotations

import functools
import math

import numpy as np

from onnx_light import Array, Node, Trait, kernel

from .._records import times
from .._support import (
    axis_of,
    check_broadcast,
    check_range,
    check_shape,
    checked_shape,
    matrix_product,
    one_of,
    positive,
    widen,
)
from .._work import product_work
from .common import DOMAIN, FOR_THE_CPU, Inferred, dtype_of, refusing, schema_of, shape_of

_WEIGHTS_PER_PANEL = 1 << 18  # a float32 panel stays in the second-level cache


@functools.cache
def _byte_values(bits: int) -> Array:
    """Row b holds the numbers packed in byte b, low bits first."""
    return ((np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits).astype(np.float32)


def unpack(packed: Array, bits: int) -> Array:
    """Returns the numbers in these bytes as float32, so the last axis grows by a factor of 8 / bits."""
    return _byte_values(bits).take(packed, axis=0).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _rows(x: Array, name: str, rows: int, columns: int) -> Array:
    """Quantisers write these tensors flat or as matrices."""
    if x.size != rows * columns:
        raise ValueError(f"{name} must have {rows} x {columns} elements, got shape {x.shape}")
    return x.reshape(rows, columns)


@kernel("MatMulNBits", DOMAIN)
def matmul_nbits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    """Weights are expanded a panel at a time, so a model never holds a float copy of them.

    `accuracy_level` is the least precision allowed for A; float32 satisfies every level.
    """
    one_of(accuracy_level, range(5), "accuracy_level")
    one_of(bits, (2, 4, 8), "bits")
    if block_size < 16 or block_size & (block_size - 1):
        raise ValueError(f"block_size must be a power of two, at least 16, got {block_size}")
    if a.shape[-1:] != (K,):
        raise ValueError(f"the last dimension of A must be K = {K}, got shape {a.shape}")
    if b.dtype != np.uint8:
        raise ValueError(f"B must be uint8, got {b.dtype}")
    check_shape(bias, "bias", (N,))
    x = widen(a).reshape(math.prod(a.shape[:-1]), K)
    y = np.zeros(checked_shape((len(x), N), x.itemsize), x.dtype)
    if b.size:  # an empty B stands for a projection that was left out
        count = -(-K // block_size)
        b = _rows(b, "B", N, count * block_size * bits // 8)
        scales = _rows(widen(scales), "scales", N, count)
        zeros = _zero_points(zero_points, bits, N, count)
        if g_idx is not None:
            g_idx = g_idx.ravel()[:K]
            check_shape(g_idx, "g_idx", (K,))
            check_range(g_idx, "g_idx", 0, count - 1)
        step = max(16, _WEIGHTS_PER_PANEL // K)
        for start in range(0, N, step):
            panel = slice(start, start + step)
            weights = unpack(b[panel], bits)
            if g_idx is None:
                by_block = weights.reshape(-1, count, block_size)
                by_block -= zeros[panel, :, None]
                by_block *= scales[panel, :, None]
            else:
                weights = (weights[:, :K] - zeros[panel, g_idx]) * scales[panel, g_idx]
            y[:, panel] = matrix_product(x, weights[:, :K].T)
    if bias is not None:
        y += widen(bias)
    return y.reshape(*a.shape[:-1], N).astype(a.dtype, copy=False)


def _zero_points(given: Array | None, bits: int, rows: int, count: int) -> Array:
    if given is None:
        return np.broadcast_to(np.float32(2 ** (bits - 1)), (rows, count))
    if given.dtype == np.uint8:
        return unpack(_rows(given, "zero_points", rows, -(-count * bits // 8)), bits)[:, :count]
    return _rows(widen(given), "zero_points", rows, count)


@kernel("GatherBlockQuantized", DOMAIN)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """uint8 data and zero points are packed along the last axis."""
    gather_axis, quantize_axis = axis_of(gather_axis, data.ndim), axis_of(quantize_axis, data.ndim)
    per_byte = 8 // one_of(bits, (2, 4, 8), "bits") if data.dtype == np.uint8 else 1
    if per_byte > 1 and gather_axis == data.ndim - 1:
        raise ValueError("cannot gather along the packed axis")
    shape = [*data.shape[:-1], data.shape[-1] * per_byte]
    length, size = shape[quantize_axis], shape[gather_axis]
    block_size = positive(block_size or length, "block_size")
    shape[quantize_axis] = -(-length // block_size)
    if scales.ndim != data.ndim or scales.shape[quantize_axis] != shape[quantize_axis]:
        raise ValueError(f"scales must have shape {tuple(shape)}, got {scales.shape}")
    check_broadcast(scales, "scales", shape)
    check_shape(zero_points, "zero_points", (*shape[:-1], -(-shape[-1] // per_byte)))

    chosen = indices.ravel().astype(np.int64)
    check_range(chosen, "the indices", -size, size - 1)
    chosen = np.where(chosen < 0, chosen + size, chosen)

    def expand(x: Array) -> Array:
        return unpack(x, bits) if per_byte > 1 else x.astype(np.float32)

    def gather_blocks(x: Array) -> Array:
        return x.take(chosen // block_size if gather_axis == quantize_axis else chosen, gather_axis)

    def spread(x: Array) -> Array:
        return x if gather_axis == quantize_axis else x.take(np.arange(length) // block_size, quantize_axis)

    y = expand(data.take(chosen, gather_axis))
    if zero_points is not None:
        zeros = expand(gather_blocks(zero_points))
        y -= spread(zeros[..., : shape[-1]] if per_byte > 1 else zeros)
    elif data.dtype == np.uint8:
        y -= 2 ** (bits - 1)
    y *= spread(widen(gather_blocks(np.broadcast_to(scales, shape))))
    y = y.reshape((*y.shape[:gather_axis], *indices.shape, *y.shape[gather_axis + 1 :]))
    return y.astype(scales.dtype, copy=False)


def _infer_matmul(node: Node) -> Inferred:
    a = shape_of(node)
    return [(dtype_of(node), (*a[:-1], node.attributes.get("N")) if a else None)]


def _infer_gather(node: Node) -> Inferred:
    data, indices = shape_of(node, 0), shape_of(node, 1)
    if not data or indices is None or not dtype_of(node):
        return [(dtype_of(node, 2), None)]
    if dtype_of(node).numpy == np.uint8:
        data = (*data[:-1], times(data[-1], 8 // one_of(node.attribute("bits"), (2, 4, 8), "bits")))
    axis = axis_of(node.attribute("gather_axis"), len(data))
    return [(dtype_of(node, 2), (*data[:axis], *indices, *data[axis + 1 :]))]


SCHEMAS = [
    schema_of(gather_block_quantized, _infer_gather, traits=Trait.PICKING),
    schema_of(
        matmul_nbits,
        _infer_matmul,
        multiply_adds=product_work,
        unsupported=refusing(FOR_THE_CPU, "weight_prepacked"),
    ),
]
