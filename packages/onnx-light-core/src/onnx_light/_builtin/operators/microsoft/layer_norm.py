"""Layer normalisation fused with a residual sum or with embedding look-ups, and its RMS form."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_light import Array, DType, Node, Trait, Value, kernel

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
from .._translation import Op, as_wide_float, cast, cast_back, checked_rows, indices, numbers_like
from ..layers.normalization import layer_normalization
from .common import DOMAIN, Inferred, Shape, dims_of, dtype_of, schema_of, shape_of
from .qlinear import dequantize

_EPSILON = 1e-12
# In QEmbedLayerNormalization, a tensor's scale and its zero point come this many inputs after it.
_TO_SCALE, _TO_ZERO_POINT = 6, 11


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


def _has_regular_embeddings(node: Node) -> bool:
    """Returns whether the shapes are known to be those that the operator asks for."""
    ids, segments, words, positions, segment_table, gamma, beta, mask = map(node.optional, range(8))
    width = dims_of(node, 2, 2)[1]
    if not (ids and words and positions and gamma and beta) or bool(segments) != bool(segment_table):
        return False
    if any(table and (table.shape or ())[1:] != (width,) for table in (words, positions, segment_table)):
        return False
    by_token = [ids, segments, mask, node.optional(8) if node.op_type == "EmbedLayerNormalization" else None]
    return gamma.shape == beta.shape == (width,) and all(x is None or x.rank == 2 for x in by_token)


def _expand_embed(node: Node, op: Op) -> list[Value] | None:
    if not _has_regular_embeddings(node) or node.attribute("mask_index_type") not in (0, 1):
        return None
    is_quantized = node.op_type == "QEmbedLayerNormalization"
    ids, segments, mask = node.input(0), node.optional(1), node.optional(7)

    def real(x: Value, index: int) -> Value:
        """`index` is the position of the input that `x` is taken from."""
        if not is_quantized:
            return as_wide_float(op, x)
        grid = (node.input(index + offset) for offset in (_TO_SCALE, _TO_ZERO_POINT))
        return op("DequantizeLinear", x, *(op("Reshape", part, indices()) for part in grid))

    if is_quantized or node.optional(8) is None:
        length = op("Gather", op("Shape", ids), np.int64(1))
        positions = op("Range", np.int64(0), length, np.int64(1))
    else:
        positions = checked_rows(op, node.input(8))
    total = real(op("Gather", node.input(2), checked_rows(op, ids)), 2)
    total = op("Add", total, real(op("Gather", node.input(3), positions), 3))
    if segments is not None:
        total = op("Add", total, real(op("Gather", node.input(4), checked_rows(op, segments)), 4))
    gamma, beta = real(node.input(5), 5), real(node.input(6), 6)
    y = op("LayerNormalization", total, gamma, beta, epsilon=node.attribute("epsilon"))
    if mask is None:
        lengths = op("ConstantOfShape", op("Shape", ids, end=1), value=np.zeros(1, np.int32))
    else:
        ones = cast(op, op("Equal", mask, numbers_like(op, 1, mask)), DType.INT32)
        lengths = op("ReduceSum", ones, indices(1), keepdims=0)
    if is_quantized:
        return [y, lengths]
    return [cast_back(op, y, node.input(2)), lengths, cast_back(op, total, node.input(2))]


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
    schema_of(embed_layer_norm, _infer_embed, expand=_expand_embed, traits=Trait.PICKING),
    schema_of(quantized_embed_layer_norm, _infer_quantized_embed, expand=_expand_embed, traits=Trait.PICKING),
]
