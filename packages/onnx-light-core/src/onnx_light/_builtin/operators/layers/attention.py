"""Softmax attention and rotary position embeddings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_light import Array, DType, Node, kernel

from .._records import (
    PartialShape,
    input_shape,
    quotient,
    record,
    sizes_of,
    times,
)
from .._support import (
    check_broadcast,
    check_range,
    check_rank,
    check_shape,
    matrix_product,
    numpy_dtype,
    one_of,
    total,
    widen,
    widened,
)
from .._work import attention_work
from ..arithmetic.activations import softmax

Modifier = Callable[[Sequence[Array], Sequence[object]], list[Array]]


def split_heads(x: Array, name: str, heads: int | None) -> Array:
    """Turns (batch, time, heads * size) into (batch, heads, time, size)."""
    check_rank(x, name, 3)
    if heads is None or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"{name} of shape {x.shape} needs a number of heads that divides it, got {heads}")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def _check_heads(q: Array, k: Array, v: Array) -> None:
    for name, x in zip("QKV", (q, k, v), strict=True):
        check_rank(x, name, 4)
    check_shape(k, "K", (len(q), *k.shape[1:3], q.shape[3]))
    check_shape(v, "V", (*k.shape[:3], v.shape[3]))
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ValueError(f"{q.shape[1]} query heads cannot share {k.shape[1]} key heads evenly")


def _shared_product(a: Array, b: Array) -> Array:
    """Returns `a @ b`, where adjacent heads of `a` share a head of `b`, which is not copied."""
    batch, heads, rows, inner = a.shape
    stacked = a.reshape(batch, b.shape[1], heads // b.shape[1] * rows, inner)
    return matrix_product(stacked, widen(b)).reshape(batch, heads, rows, b.shape[3])


def _scores(q: Array, k: Array, scale: float | None) -> Array:
    scale = 1 / math.sqrt(max(q.shape[3], 1)) if scale is None else scale
    return _shared_product(widen(q) * scale, k.swapaxes(2, 3))


def _mask_bias(mask: Array | None, scores: Array) -> Array:
    if mask is None:
        return np.zeros((), scores.dtype)
    if mask.dtype == bool:
        mask = np.where(mask, 0, -np.inf)
    bias = mask.astype(scores.dtype, copy=False)
    if bias.ndim and bias.shape[-1] < scores.shape[3]:
        missing = np.full((*bias.shape[:-1], scores.shape[3] - bias.shape[-1]), -np.inf, scores.dtype)
        bias = np.concatenate([bias, missing], -1)
    check_broadcast(bias, "attn_mask", scores.shape)
    return bias


@kernel("Attention")
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    node: Node,
) -> tuple[Array, ...]:
    """Nothing is computed in less than float32, whatever `softmax_precision` allows."""
    packed = q.ndim == 3
    if packed:
        q = split_heads(q, "Q", q_num_heads)
        k, v = split_heads(k, "K", kv_num_heads), split_heads(v, "V", kv_num_heads)
    _check_heads(q, k, v)
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    offset: Array | int = 0
    if past_key is not None and past_value is not None:
        check_rank(past_key, "past_key", 4)
        offset = past_key.shape[2]
        check_shape(past_key, "past_key", (*k.shape[:2], past_key.shape[2], k.shape[3]))
        check_shape(past_value, "past_value", (*past_key.shape[:3], v.shape[3]))
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)

    raw = _scores(q, k, scale)
    capped = softcap * np.tanh(raw / softcap) if softcap else raw
    bias, key = _mask_bias(mask, raw), np.arange(k.shape[2])
    if lengths is not None:
        check_shape(lengths, "nonpad_kv_seqlen", (len(q),))
        check_range(lengths, "nonpad_kv_seqlen", 0, k.shape[2])
        lengths = lengths.reshape(-1, 1, 1, 1)
        bias = np.where(key < lengths, bias, -np.inf)
        offset = lengths - q.shape[2] if past_key is None else offset
    ahead = key - (np.arange(q.shape[2])[:, None] + offset)
    if is_causal or right_window_size >= 0:
        bias = np.where(ahead <= (0 if is_causal else right_window_size), bias, -np.inf)
    if left_window_size >= 0:
        bias = np.where(ahead >= -left_window_size, bias, -np.inf)
    biased = capped + bias

    logits = biased.astype(np.float64) if softmax_precision == DType.DOUBLE else biased
    weights = np.exp(logits - logits.max(3, keepdims=True, initial=-np.inf))
    weights /= total(weights, 3)
    # A query that may see no key at all gives zeros.
    np.copyto(weights, 0, where=np.isneginf(np.atleast_1d(bias)).all(-1, keepdims=True))
    y = _shared_product(weights.astype(raw.dtype, copy=False), v).astype(q.dtype, copy=False)
    outputs = (merge_heads(y) if packed else y, k, v)
    if len(node.outputs) < 4:
        return outputs
    stage = (raw, capped, biased, weights)[one_of(qk_matmul_output_mode, range(4), "qk_matmul_output_mode")]
    return *outputs, stage.astype(q.dtype, copy=False)


def _sizes_by_head(node: Node, index: int, heads: int) -> PartialShape:
    """Returns an input's sizes as `split_heads` leaves them."""
    shape = input_shape(node, index)
    if len(shape) == 4:
        return shape
    batch, time, width = shape
    return [batch, heads, time, quotient(width, heads)]


def _attention_shapes(node: Node) -> list[PartialShape]:
    query_heads, key_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    batch, heads, queries, _ = _sizes_by_head(node, 0, query_heads)
    _, shared_heads, keys, key_size = _sizes_by_head(node, 1, key_heads)
    value_size = _sizes_by_head(node, 2, key_heads)[3]
    if past := node.optional(4):
        keys = past.shape[2] + keys if past.shape and keys is not None else None
    y = [batch, heads, queries, value_size]
    if len(input_shape(node)) == 3:
        y = [batch, queries, times(heads, value_size)]
    present = [batch, shared_heads, keys]
    return [y, [*present, key_size], [*present, value_size], [batch, heads, queries, keys]]


record("Attention", shapes=_attention_shapes, multiply_adds=attention_work)


@kernel("FlexAttention", "ai.onnx.preview")
def flex_attention(
    q: Array,
    k: Array,
    v: Array,
    *captured: object,
    prob_mod: Modifier | None = None,
    scale: float | None = None,
    score_mod: Modifier | None = None,
    softmax_precision: int = 0,
) -> Array:
    def modified(x: Array, modifier: Modifier | None) -> Array:
        y = x if modifier is None else modifier([x], captured)[0]
        check_shape(y, "a modifier's output", x.shape)
        return y

    _check_heads(q, k, v)
    scores = _scores(q, k, scale)
    logits = scores.astype(numpy_dtype(softmax_precision)) if softmax_precision else scores
    weights = modified(softmax(modified(logits, score_mod)), prob_mod)
    return _shared_product(widen(weights), v).astype(q.dtype, copy=False)


def _flex_attention_shape(node: Node) -> PartialShape:
    return [*sizes_of(node, 0, 4)[:3], sizes_of(node, 2, 4)[3]]


record("FlexAttention", _flex_attention_shape, domain="ai.onnx.preview")


@kernel("RotaryEmbedding")
@widened
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = x if x.ndim == 4 else split_heads(x, "X", num_heads)
    batch, _, time, size = heads.shape
    width = rotary_embedding_dim or size
    if width % 2 or not 0 <= width <= size:
        raise ValueError(f"the rotated width must be even and at most the head size {size}, got {width}")
    check_shape(sin, "sin_cache", cos.shape)
    check_rank(cos, "cos_cache", 3 if positions is None else 2)
    check_shape(cos, "cos_cache", (*cos.shape[:-1], width // 2))
    if positions is not None:
        check_rank(positions, "position_ids", 2)
        check_range(positions, "position_ids", 0, len(cos) - 1)
        cos, sin = cos[positions], sin[positions]
    check_broadcast(cos, "the rotation", (batch, time, width // 2))
    cos, sin = cos[:, None], sin[:, None]
    first = np.s_[..., 0:width:2] if interleaved else np.s_[..., : width // 2]
    second = np.s_[..., 1:width:2] if interleaved else np.s_[..., width // 2 : width]
    y = heads.copy(order="K")
    y[first] = heads[first] * cos - heads[second] * sin
    y[second] = heads[first] * sin + heads[second] * cos
    return y if x.ndim == 4 else merge_heads(y)


record("RotaryEmbedding", input_shape)
