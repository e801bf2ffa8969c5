"""Layer normalisation fused with a residual sum or with embedding look-ups, and its RMS form."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_light import Array, DType, Node, Trait, kernel

from .._support import (
    axis_of,
    check_broadcast,
    check_range,
    check_rank,
    check_shape,
    mean,
    numpy_dtype,
    one_of,
    widen,
)
from ..layers.normalization import layer_normalization
from .common import DOMAIN, Inferred, Shape, dims_of, dtype_of, schema_of, shape_of
from .qlinear import dequantize

_EPSILON = 1e-12


def rms_norm(x: Array, scale: Array, epsilon: float, axis: int = -1) -> tuple[Array, Array]:
    """Returns the normalised values and their inverse root mean square. `x` must be at least float32."""
    check_broadcast(scale, "the scale", x.shape)
    inverse = 1 / np.sqrt(mean(x * x, tuple(range(axis_of(axis, x.ndim), x.ndim))) + epsilon)
    return x * inverse * widen(scale), inverse


# onnxruntime registers this one in the default domain.
@kernel("SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, Array]:
    wide = x.astype(np.float64) if stash_type == DType.DOUBLE else widen(x)
    y, inverse = rms_norm(wide, scale, epsilon, axis)
    return y.astype(scale.dtype, copy=False), inverse.astype(numpy_dtype(stash_type), copy=False)


def _residual_sum(x: Array, skip: Array, bias: Array | None, **vectors: Array | None) -> Array:
    check_rank(x, "the input", 1, or_more=True)
    check_broadcast(skip, "skip", x.shape)
    for name, vector in (vectors | {"bias": bias}).items():
        check_shape(vector, name, x.shape[-1:])
    total = widen(x) + widen(skip)
    return total if bias is None else total + widen(bias)


@kernel("SkipLayerNormalization", DOMAIN)
def skip_layer_norm(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Array, ...]:
    total = _residual_sum(x, skip, bias, gamma=gamma, beta=beta)
    y, centre, inverse = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return y.astype(x.dtype, copy=False), centre, inverse, total.astype(x.dtype, copy=False)


@kernel("SkipSimplifiedLayerNormalization", DOMAIN)
def skip_simplified_layer_norm(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = _EPSILON
) -> tuple[Array, ...]:
    total = _residual_sum(x, skip, bias, gamma=gamma)
    y, inverse = rms_norm(total, gamma, epsilon)
    inverse = inverse.astype(np.float32, copy=False)
    return y.astype(x.dtype, copy=False), np.zeros_like(inverse), inverse, total.astype(x.dtype, copy=False)


def _look_up(
    tables: Sequence[Array | None], input_ids: Array, position_ids: Array | None, segment_ids: Array | None
) -> list[Array]:
    """Returns the rows of the word, the position and, if there is one, the segment table."""
    check_rank(input_ids, "input_ids", 2)
    positions = np.arange(input_ids.shape[1]) if position_ids is None else position_ids
    named = {"word": input_ids, "position": positions, "segment": segment_ids}
    found: list[Array] = []
    for (name, ids), table in zip(named.items(), tables, strict=True):
        if ids is None and table is None:
            continue
        if ids is None or table is None:
            raise ValueError(f"the {name} ids and {name}_embedding must be given together")
        check_rank(table, f"{name}_embedding", 2)
        check_shape(table, f"{name}_embedding", (len(table), (found[0] if found else table).shape[-1]))
        check_broadcast(ids, f"the {name} ids", input_ids.shape)
        check_range(ids, f"the {name} ids", 0, len(table) - 1)
        found.append(table[ids])
    return found


def _normalize_embeddings(
    rows: Sequence[Array], gamma: Array, beta: Array, mask: Array | None, epsilon: float
) -> tuple[Array, Array, Array]:
    total = sum(map(widen, rows[1:]), widen(rows[0]))
    check_shape(mask, "mask", total.shape[:2])
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    lengths = np.zeros(len(total), np.int32) if mask is None else (mask == 1).sum(axis=1, dtype=np.int32)
    return y.astype(rows[0].dtype, copy=False), lengths, total.astype(rows[0].dtype, copy=False)


@kernel("EmbedLayerNormalization", DOMAIN)
def embed_layer_norm(
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> tuple[Array, Array, Array]:
    one_of(mask_index_type, (0, 1), "mask_index_type")  # it only says whether mask_index is used
    tables = (word_embedding, position_embedding, segment_embedding)
    rows = _look_up(tables, input_ids, position_ids, segment_ids)
    return _normalize_embeddings(rows, gamma, beta, mask, epsilon)


@kernel("QEmbedLayerNormalization", DOMAIN)
def quantized_embed_layer_norm(
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None,
    *parameters: Array | None,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> tuple[Array, Array]:
    """`parameters` are the scales of the three tables, gamma and beta, then their zero points."""
    one_of(mask_index_type, (0, 1), "mask_index_type")
    if len(parameters) != 10:
        raise ValueError(f"expected five scales and five zero points, got {len(parameters)} inputs")

    def real(x: Array, index: int) -> Array:
        if (scale := parameters[index]) is None:
            raise ValueError(f"input {8 + index}, a scale, is missing")
        return dequantize(x, scale, parameters[5 + index])

    rows = _look_up((word_embedding, position_embedding, segment_embedding), input_ids, None, segment_ids)
    rows = [real(x, index) for index, x in enumerate(rows)]
    return _normalize_embeddings(rows, real(gamma, 3), real(beta, 4), mask, epsilon)[:2]


def _statistics_shape(shape: Shape, axis: int) -> Shape:
    if not shape:
        return None
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *[1] * (len(shape) - axis))


def _infer_simplified(node: Node) -> Inferred:
    statistics = _statistics_shape(shape_of(node), node.attribute("axis"))
    return [(dtype_of(node, 1), shape_of(node)), (DType(node.attribute("stash_type")), statistics)]


def _infer_skip(node: Node) -> Inferred:
    values = (dtype_of(node), shape_of(node))
    statistics = (DType.FLOAT, _statistics_shape(shape_of(node), -1))
    return [values, statistics, statistics, values]


def _infer_embed(node: Node) -> Inferred:
    batch, length = dims_of(node, 0, 2)
    values = (dtype_of(node, 2), (batch, length, dims_of(node, 2, 2)[1]))
    return [values, (DType.INT32, (batch,)), values]


def _infer_quantized_embed(node: Node) -> Inferred:
    (_, shape), lengths, _ = _infer_embed(node)
    return [(DType.FLOAT, shape), lengths]


SCHEMAS = [
    schema_of(simplified_layer_norm, _infer_simplified, traits=Trait.ROW_WISE),
    schema_of(skip_layer_norm, _infer_skip, traits=Trait.ROW_WISE),
    schema_of(skip_simplified_layer_norm, _infer_skip, traits=Trait.ROW_WISE),
    schema_of(embed_layer_norm, _infer_embed, traits=Trait.PICKING),
    schema_of(quantized_embed_layer_norm, _infer_quantized_embed, traits=Trait.PICKING),
]
