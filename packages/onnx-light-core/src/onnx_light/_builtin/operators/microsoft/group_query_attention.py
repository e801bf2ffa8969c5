"""GroupQueryAttention: attention over a key-value cache in which each sequence has its own length."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import numpy as np

from onnx_light import Array, Node, Schema, kernel

from .._records import quotient, times
from .._support import (
    check_broadcast,
    check_range,
    check_rank,
    check_shape,
    checked_shape,
    one_of,
    positive,
    scalar,
    total,
    widen,
)
from .._work import attention_work
from .common import DOMAIN, Inferred, dims_of, dtype_of, first_set
from .heads import attend, wide_heads
from .layer_norm import rms_norm
from .rotary import rotate


@dataclass(frozen=True)
class _Options:
    """The attributes, with their defaults."""

    num_heads: int = 0
    kv_num_heads: int = 0
    causal: int = 1
    do_rotary: int = 0
    rotary_interleaved: int = 0
    local_window_size: int = -1
    sliding_window_cache: int = 0
    scale: float = 0.0
    softcap: float = 0.0
    smooth_softmax: int = 0
    qk_output: int = 0
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float = 0.0
    k_norm_epsilon: float = 0.0
    k_quant_type: str = "NONE"
    v_quant_type: str = "NONE"
    kv_cache_bit_width: int = 0


@dataclass(frozen=True)
class _Progress:
    """Where each sequence of the batch stands. The vectors hold absolute positions, one a sequence."""

    starts: Array  # of the first query
    ends: Array  # after the last token that is not padding
    bases: Array  # of the cache's first row
    stored: Array  # the number of new rows that enter the cache
    rows: int  # of the cache while the step runs


def _first_cached_position(ends: Array, capacity: int, window: int) -> Array:
    """Returns the position in row 0 of a windowed cache. When full, it drops all rows beyond the window."""
    dropped = capacity - window + 1
    return -(-np.maximum(ends - capacity, 0) // dropped) * dropped


def _extend(past: Array | None, new: Array, step: _Progress) -> Array:
    """Returns the past rows of each sequence, then its new ones, then zeros."""
    batch, heads, length, size = new.shape
    cache = np.zeros(checked_shape((batch, heads, step.rows, size), new.itemsize), new.dtype)
    held = (step.starts if length else step.ends) - step.bases
    if past is not None:
        most = int(held.max(initial=0))
        cache[:, :, :most] = past[:, :, :most]
        if held.min(initial=most) < most:
            cache.swapaxes(1, 2)[np.arange(step.rows) >= held[:, None]] = 0
    sequences, tokens = np.nonzero(np.arange(length) < step.stored[:, None])
    cache[sequences, :, held[sequences] + tokens] = new[sequences, :, tokens]
    return cache


@kernel("GroupQueryAttention", DOMAIN)
class GroupQueryAttention:
    def __init__(self, node: Node) -> None:
        self._options = options = _Options(**node.attributes)
        if positive(options.num_heads, "num_heads") % positive(options.kv_num_heads, "kv_num_heads"):
            raise ValueError(f"{options.num_heads} heads cannot share {options.kv_num_heads} key heads")
        if options.local_window_size != -1:
            positive(options.local_window_size, "local_window_size")
            one_of(options.causal, (1,), "with a local window, causal")
        elif options.sliding_window_cache:
            raise ValueError("sliding_window_cache needs local_window_size")
        one_of(options.qk_output, (1, 2) if len(node.outputs) > 3 else (0, 1, 2), "qk_output")

    def __call__(
        self,
        query: Array,
        key: Array | None,
        value: Array | None,
        past_key: Array | None,
        past_value: Array | None,
        seqlens_k: Array,
        total_sequence_length: Array,
        cos_cache: Array | None = None,
        sin_cache: Array | None = None,
        position_ids: Array | None = None,
        attention_bias: Array | None = None,
        head_sink: Array | None = None,
        k_scale: Array | None = None,
        v_scale: Array | None = None,
        q_norm_weight: Array | None = None,
        k_norm_weight: Array | None = None,
        query_seqlens: Array | None = None,
    ) -> tuple[Array, ...]:
        options = self._options
        q, k, v = self._heads(query, key, value)
        capacity = _capacity(past_key, past_value, k, query)
        longest = positive(scalar(total_sequence_length, "total_sequence_length"), "total_sequence_length")
        step = self._locate(q, k, capacity, longest, seqlens_k, query_seqlens)

        if q_norm_weight is not None:
            q = rms_norm(q, q_norm_weight, options.q_norm_epsilon or options.qk_norm_epsilon)[0]
        if k_norm_weight is not None:
            k = rms_norm(k, k_norm_weight, options.k_norm_epsilon or options.qk_norm_epsilon)[0]
        if options.do_rotary:
            if cos_cache is None or sin_cache is None:
                raise ValueError("do_rotary needs cos_cache and sin_cache")
            is_prompt = query_seqlens is None and longest == q.shape[2]
            positions = _positions(position_ids, step, q.shape[2], is_prompt)
            q = rotate(q, positions, cos_cache, sin_cache, options.rotary_interleaved)
            k = rotate(k, positions[:, : k.shape[2]], cos_cache, sin_cache, options.rotary_interleaved)

        k, v = _extend(past_key, k, step), _extend(past_value, v, step)
        y, *scores = self._attend(q, k, v, step, longest, attention_bias, head_sink)
        if options.sliding_window_cache:
            dropped = _first_cached_position(step.ends, capacity, options.local_window_size) - step.bases
            kept = np.minimum(dropped[:, None] + np.arange(capacity), step.rows - 1)[:, None, :, None]
            k, v = np.take_along_axis(k, kept, 2), np.take_along_axis(v, kept, 2)
        return tuple(output.astype(query.dtype, copy=False) for output in (y, k, v, *scores))

    def _heads(self, query: Array, key: Array | None, value: Array | None) -> list[Array]:
        heads, key_heads = self._options.num_heads, self._options.kv_num_heads
        if key is None and value is None:
            packed = wide_heads(query, heads + 2 * key_heads, "the packed query")
            return np.split(packed, [heads, heads + key_heads], axis=1)
        if key is None or value is None:
            raise ValueError("key and value must be given together")
        q, k = wide_heads(query, heads, "query"), wide_heads(key, key_heads, "key")
        # A layer that shares the cache of another brings no keys of its own.
        check_shape(key, "key", (len(q), key.shape[1] and q.shape[2], key_heads * q.shape[3]))
        check_shape(value, "value", key.shape)
        return [q, k, wide_heads(value, key_heads, "value")]

    def _locate(
        self, q: Array, k: Array, capacity: int, longest: int, seqlens_k: Array, query_seqlens: Array | None
    ) -> _Progress:
        batch, _, length, _ = q.shape
        check_shape(seqlens_k.ravel(), "seqlens_k", (batch,))
        ends = seqlens_k.ravel().astype(np.int64) + 1
        if query_seqlens is None:
            starts, stored = np.maximum(ends - length, 0), np.full(batch, k.shape[2])
        else:
            check_shape(query_seqlens, "query_seqlens", (batch,))
            check_range(query_seqlens, "query_seqlens", 0, k.shape[2])
            starts, stored = ends - query_seqlens, query_seqlens
        if self._options.sliding_window_cache:
            window = self._options.local_window_size
            if capacity < window:
                raise ValueError(f"a cache of {capacity} rows cannot hold a window of {window}")
            bases, rows = _first_cached_position(starts, capacity, window), capacity + length
            check_range(ends - 1, "seqlens_k", 0, longest - 1)
        else:
            bases, rows = np.zeros(batch, np.int64), max(capacity, longest)
            check_range(ends - 1, "seqlens_k", 0, rows - 1)
            check_range(starts + stored, "the length of a sequence, with its padding,", 0, rows)
        held = (starts if k.shape[2] else ends) - bases
        check_range(held, "the number of past tokens that seqlens_k implies", 0, capacity)
        return _Progress(starts, ends, bases, stored, rows)

    def _attend(
        self,
        q: Array,
        k: Array,
        v: Array,
        step: _Progress,
        longest: int,
        bias: Array | None,
        sinks: Array | None,
    ) -> list[Array]:
        """Returns the result, and the scores if qk_output asks for them."""
        options = self._options
        batch, heads, length, _ = q.shape
        used = int((step.ends - step.bases).max(initial=0))
        key_positions = (step.bases[:, None] + np.arange(used))[:, None, None]
        query_positions = (step.starts[:, None] + np.arange(length))[:, None, :, None]
        ends = step.ends[:, None, None, None]
        if bias is not None:
            check_rank(bias, "attention_bias", 4)
            check_broadcast(bias, "attention_bias", (batch, heads, length, bias.shape[3]))
            check_range(step.ends, "the length of a sequence, given attention_bias,", 0, bias.shape[3])
            bias = np.take_along_axis(widen(bias), np.minimum(key_positions, ends - 1), 3)
        check_shape(sinks, "head_sink", (heads,))
        # A sink is one more key, whose weight is thrown away.
        sink: Array | float = 0 if options.smooth_softmax == 1 else -np.inf
        if sinks is not None:
            sink = widen(sinks)[:, None, None]
        qk_output = None
        if options.qk_output:
            qk_output = np.zeros(
                checked_shape((batch, heads, length, max(longest, used)), q.itemsize), q.dtype
            )

        def weigh(scores: Array, rows: slice) -> Array:
            hidden = key_positions >= ends
            if options.causal:
                own = np.minimum(query_positions[:, :, rows], ends - 1)
                hidden = key_positions > own
                if options.local_window_size > 0:
                    hidden |= key_positions <= own - options.local_window_size
            if options.softcap > 0:
                scores = options.softcap * np.tanh(scores / options.softcap)
            if bias is not None:
                scores += np.broadcast_to(bias, (batch, heads, length, used))[:, :, rows]
            if qk_output is not None and options.qk_output == 1:
                qk_output[:, :, rows, :used] = np.where(hidden, 0, scores)
            np.copyto(scores, -np.inf, where=hidden)
            peak = np.maximum(scores.max(axis=3, keepdims=True, initial=-np.inf), sink)
            scores -= peak
            np.exp(scores, out=scores)
            scores /= total(scores, 3) + np.exp(sink - peak)
            if qk_output is not None and options.qk_output == 2:
                qk_output[:, :, rows, :used] = scores
            return scores

        y = attend(q, k[:, :, :used], v[:, :, :used], options.scale, weigh)
        return [y] if qk_output is None else [y, qk_output]


def _capacity(past_key: Array | None, past_value: Array | None, k: Array, query: Array) -> int:
    if past_key is None and past_value is None:
        return 0
    if past_key is None or past_value is None:
        raise ValueError("past_key and past_value must be given together")
    check_rank(past_key, "past_key", 4)
    for name, past in (("past_key", past_key), ("past_value", past_value)):
        check_shape(past, name, (*k.shape[:2], past_key.shape[2], k.shape[3]))
        if past.dtype != query.dtype:
            raise ValueError(f"{name} must be {query.dtype} like the query, got {past.dtype}")
    return past_key.shape[2]


def _positions(position_ids: Array | None, step: _Progress, length: int, is_prompt: bool) -> Array:
    """Returns each token's rotary position. Padding, whose result nobody reads, takes position 0."""
    if position_ids is None:
        positions = step.starts[:, None] + np.arange(length)
        return np.where(positions < step.ends[:, None], positions, 0)
    check_rank(position_ids, "position_ids", 2)
    if is_prompt and position_ids.size:  # the operator's rule: a first prompt reads only the first id
        return position_ids[:1, :1] + np.arange(length)
    check_shape(position_ids, "position_ids", (len(step.ends), length))
    return position_ids


def _infer(node: Node) -> Inferred:
    heads, key_heads = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    batch, length, width = dims_of(node, 0, 3)
    packed = node.optional(1) is None
    size = quotient(width, heads + 2 * key_heads if packed else heads) or dims_of(node, 3, 4)[3]
    # The cache's length depends on the value of total_sequence_length, unless it is windowed.
    rows = dims_of(node, 3, 4)[2] if node.attributes.get("sliding_window_cache") else None
    present = (dtype_of(node, 3) or dtype_of(node), (batch, key_heads, rows, size))
    output = (batch, length, times(size, heads) if packed else width)
    return [(dtype_of(node), output), present, present, (dtype_of(node), (batch, heads, length, None))]


def _unsupported(node: Node) -> str | None:
    quantizations = {node.attribute(name).upper() for name in ("k_quant_type", "v_quant_type")}
    if quantizations != {"NONE"} or first_set(node, "kv_cache_bit_width", k_scale=12, v_scale=13):
        return "a quantised key-value cache is not supported; build the model with a cache of floats"
    if node.attribute("qk_output") and node.attribute("sliding_window_cache"):
        return "qk_output with sliding_window_cache is not supported; build the model without one of them"
    return None


SCHEMAS = [
    Schema(
        "GroupQueryAttention",
        DOMAIN,
        _infer,
        attributes=asdict(_Options()),
        multiply_adds=attention_work,
        unsupported=_unsupported,
    )
]
