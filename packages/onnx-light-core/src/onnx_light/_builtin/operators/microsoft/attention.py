"""Attention and QAttention, which project their input, and MultiHeadAttention, which is given projections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from ...._contract.schema import Shapes
from .._records import quotient, times
from .._support import check_broadcast, check_range, check_rank, check_shape, widen
from .._work import attention_work
from ..arithmetic.activations import softmax
from ..arithmetic.linear_algebra import matmul
from .common import (
    DOMAIN,
    Inferred,
    dims_of,
    dtype_of,
    plus,
    refusing,
    schema_of,
    shape_of,
)
from .heads import attend, wide_heads
from .integer_matmul import matmul_integer_to_float

_MASK_FILTER_VALUE = -10000.0


def _visible(mask: Array, batch: int, length: int, keys: int) -> Array:
    """Returns any form of padding mask as booleans that broadcast to (batch, 1, length, keys)."""
    if mask.ndim == 1 and len(mask) in (batch, 2 * batch, 3 * batch + 2):
        # The end of each sequence, then either its start or offsets that add nothing to it.
        starts = mask[batch:] if len(mask) == 2 * batch else np.zeros(batch, np.int32)
        check_range(np.append(mask[:batch], starts), "the positions in the mask", 0, keys)
        columns = np.arange(keys)
        return ((starts[:, None] <= columns) & (columns < mask[:batch, None]))[:, None, None]
    if mask.ndim == 2:
        check_broadcast(mask, "the mask", (batch, keys))
        return mask[:, None, None] > 0
    if mask.ndim == 3:
        check_shape(mask, "the mask", (batch, length, keys))
        return mask[:, None] > 0
    if mask.ndim == 4 and mask.shape[:2] == (batch, 1) and min(mask.shape[2:]) >= keys >= length:
        return mask[:, :, keys - length : keys, :keys] > 0
    raise ValueError(f"a mask of shape {mask.shape} does not suit {batch} sequences of {keys} keys")


@dataclass(frozen=True)
class _Scoring:
    """Padding is not excluded but lowered by `masked`, so a row of only padding is finite if that is."""

    scale: float
    mask: Array | None
    masked: float
    bias: Array | None
    causal: int

    def __call__(self, q: Array, k: Array, v: Array, past: int, scores_out: Array | None = None) -> Array:
        shape = batch, _, length, keys = (*q.shape[:3], k.shape[2])
        check_broadcast(self.bias, "attention_bias", shape)
        addends = [] if self.bias is None else [widen(self.bias)]
        if self.mask is not None:
            # The value is selected, because it may be -inf, whose product with 0 is NaN.
            visible = _visible(self.mask, batch, length, keys)
            addends.append(np.where(visible, q.dtype.type(0), q.dtype.type(self.masked)))

        def weigh(scores: Array, rows: slice) -> Array:
            for addend in addends:
                scores += np.broadcast_to(addend, shape)[:, :, rows]
            if self.causal and length > 1:
                future = np.arange(keys) > past + np.arange(length)[rows, None]
                np.copyto(scores, np.finfo(scores.dtype).min, where=future)
            if scores_out is not None:
                scores_out[:, :, rows] = scores
            return softmax(scores)

        return attend(q, k, v, self.scale, weigh)


def _append(past: Array, new: Array, name: str) -> Array:
    check_rank(past, name, 4)
    check_shape(past, name, (*new.shape[:2], past.shape[2], new.shape[3]))
    return np.concatenate([widen(past), new], axis=2)


def _self_attention(projected: Array, past: Array | None, scoring: _Scoring, node: Node) -> list[Array]:
    """Attends with Q, K and V that lie side by side, with keys and values stacked in one cache."""
    width = projected.shape[2]
    sizes = node.attributes.get("qkv_hidden_sizes") or [width // 3] * 3
    if len(sizes) != 3 or min(sizes) <= 0 or sum(sizes) != width:
        raise ValueError(f"weights of width {width} do not split into Q, K and V of widths {sizes}")
    parts = np.split(projected, np.cumsum(sizes[:2]), axis=2)
    q, k, v = (wide_heads(part, node.attributes["num_heads"], "a projection") for part in parts)
    if past is not None:
        if past.ndim != 5 or len(past) != 2:
            raise ValueError(f"past must have shape (2, batch, heads, length, size), got {past.shape}")
        k, v = _append(past[0], k, "the past keys"), _append(past[1], v, "the past values")
    y = scoring(q, k, v, k.shape[2] - q.shape[2])
    if len(node.outputs) == 1:
        return [y]
    check_shape(v, "the values, to be stored with the keys,", k.shape)
    return [y, np.stack([k, v])]


@kernel("Attention", DOMAIN)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> tuple[Array, ...]:
    check_rank(x, "the input", 3)
    check_rank(weights, "weights", 2)
    check_shape(bias, "bias", weights.shape[1:])
    projected = matmul(widen(x), weights)
    if bias is not None:
        projected += widen(bias)
    scoring = _Scoring(scale, mask_index, mask_filter_value, attention_bias, unidirectional)
    return tuple(y.astype(x.dtype, copy=False) for y in _self_attention(projected, past, scoring, node))


@kernel("QAttention", DOMAIN)
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> tuple[Array, ...]:
    check_rank(x, "the input", 3)
    check_rank(weights, "weights", 2)
    projected = matmul_integer_to_float(x, weights, widen(x_scale), weight_scale, x_zero, weight_zero, bias)
    scoring = _Scoring(scale, mask_index, mask_filter_value, None, unidirectional)
    return tuple(y.astype(bias.dtype, copy=False) for y in _self_attention(projected, past, scoring, node))


def _unstack(packed: Array, name: str, heads: int, count: int) -> list[Array]:
    """Splits (batch, length, heads, count, size) into `count` tensors of (batch, heads, length, size)."""
    check_rank(packed, name, 5)
    check_shape(packed, name, (*packed.shape[:2], heads, count, packed.shape[4]))
    return list(widen(packed).transpose(3, 0, 2, 1, 4))


def _projections(
    query: Array, key: Array | None, value: Array | None, bias: Array | None, heads: int
) -> list[Array]:
    """Returns Q, K and V by heads, from any of the layouts of MultiHeadAttention."""
    biased = 3
    if key is None:
        if value is not None:
            raise ValueError("a value needs a key")
        parts = _unstack(query, "the packed query", heads, 3)
    elif value is None:
        parts = [wide_heads(query, heads, "query"), *_unstack(key, "the packed key", heads, 2)]
    elif key.ndim == 4:
        check_shape(key, "key", (len(key), heads, *key.shape[2:]))
        check_rank(value, "value", 4)
        parts = [wide_heads(query, heads, "query"), widen(key), widen(value)]
        biased = 1  # these keys and values come from a cache, and have had their bias
    else:
        parts = [wide_heads(x, heads, name) for name, x in (("query", query), ("key", key), ("value", value))]
    if bias is not None:
        ends = np.cumsum([heads * part.shape[3] for part in parts])
        check_shape(bias, "bias", (int(ends[-1]),))
        for index, shift in enumerate(np.split(widen(bias), ends)[:biased]):
            parts[index] = parts[index] + shift.reshape(heads, 1, -1)
    return parts


@kernel("MultiHeadAttention", DOMAIN)
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> tuple[Array, ...]:
    q, k, v = _projections(query, key, value, bias, num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        k, v = _append(past_key, k, "past_key"), _append(past_value, v, "past_value")
        past = past_key.shape[2]
    elif past_key is not None or past_value is not None:
        raise ValueError("past_key and past_value must be given together")
    scores = np.empty((*q.shape[:3], k.shape[2]), q.dtype) if len(node.outputs) > 3 else None
    scoring = _Scoring(scale, key_padding_mask, mask_filter_value, attention_bias, unidirectional)
    outputs = (scoring(q, k, v, past, scores), k, v, scores)
    return tuple(output.astype(query.dtype, copy=False) for output in outputs if output is not None)


def _with_past(node: Node, index: int, rank: int, length: Any) -> Any:
    return length if node.optional(index) is None else plus(dims_of(node, index, rank)[-2], length)


def _infer_attention(node: Node) -> Inferred:
    batch, length, _ = dims_of(node, 0, 3)
    heads = node.attribute("num_heads")
    sizes = node.attributes.get("qkv_hidden_sizes")
    width = sizes[-1] if sizes else quotient(dims_of(node, 1, 2)[1], 3)
    dtype, past = (dtype_of(node, 2), 8) if node.op_type == "QAttention" else (dtype_of(node), 4)
    present = (2, batch, heads, _with_past(node, past, 5, length), quotient(width, heads))
    return [(dtype, (batch, length, width)), (dtype, present)]


def _infer_multi_head(node: Node) -> Inferred:
    heads = node.attribute("num_heads")
    batch, length = (*(shape_of(node) or ()), None, None)[:2]
    if node.optional(2) is None:
        _, keys, _, _, size = dims_of(node, 0 if node.optional(1) is None else 1, 5)
        value_size = size
    elif len(shape_of(node, 2) or ()) == 4:
        (_, _, keys, size), value_size = dims_of(node, 1, 4), dims_of(node, 2, 4)[3]
    else:
        keys = dims_of(node, 1, 3)[1]
        size, value_size = (quotient(dims_of(node, index, 3)[2], heads) for index in (0, 2))
    keys = _with_past(node, 6, 4, keys)
    shapes = [
        (batch, length, times(value_size, heads)),
        (batch, heads, keys, size),
        (batch, heads, keys, value_size),
        (batch, heads, length, keys),
    ]
    return [(dtype_of(node), shape) for shape in shapes]


def _projecting_work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    batch, length, _ = inputs[0]
    keys = outputs[1][-2] if len(outputs) > 1 and outputs[1] else length
    return batch * length * math.prod(inputs[1]) + 2 * math.prod(outputs[0]) * keys


_UNFUSED = "open the model as it was before onnxruntime's optimizer fused its attention"
_SEPARATE_CACHES = "export the model with a past and a present that are separate tensors"

SCHEMAS = [
    schema_of(
        attention,
        _infer_attention,
        multiply_adds=_projecting_work,
        unsupported=refusing(
            _UNFUSED, "do_rotary", "rotary_embedding_dim", "past_present_share_buffer", past_sequence_length=6
        ),
    ),
    schema_of(
        quantized_attention,
        _infer_attention,
        multiply_adds=_projecting_work,
        unsupported=refusing(_UNFUSED, "do_rotary", "past_present_share_buffer"),
    ),
    schema_of(
        multi_head_attention,
        _infer_multi_head,
        multiply_adds=attention_work,
        unsupported=refusing(_SEPARATE_CACHES, past_sequence_length=8, cache_indirection=9),
    ),
]
