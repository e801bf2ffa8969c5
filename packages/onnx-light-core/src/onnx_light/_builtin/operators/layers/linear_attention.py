"""The layers of linear-attention models, which carry a state of fixed size from call to call."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, Node, kernel

from .._records import (
    PartialShape,
    quotient,
    record,
    sizes_of,
    times,
)
from .._support import (
    check_rank,
    check_shape,
    checked_shape,
    one_of,
    positive,
    widen,
)
from ..arithmetic.activations import swish
from .attention import merge_heads, split_heads


@kernel("LinearAttention")
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    node: Node,
) -> tuple[Array, ...]:
    one_of(update_rule, ("linear", "gated", "delta", "gated_delta"), "update_rule")
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        if (given is not None) != (word in update_rule):
            raise ValueError(f"update_rule {update_rule!r} {'needs' if given is None else 'takes no'} {name}")
    heads = v_num_heads or kv_num_heads
    q, k = split_heads(widen(query), "query", q_num_heads), split_heads(widen(key), "key", kv_num_heads)
    v = split_heads(widen(value), "value", heads)
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ValueError(f"{q_num_heads} query, {kv_num_heads} key and {heads} value heads do not match up")
    batch, _, time, key_size = q.shape
    check_shape(key, "key", (batch, time, kv_num_heads * positive(key_size, "the head size")))
    check_shape(value, "value", (batch, time, value.shape[2]))
    if v_num_heads:
        q, k = q.repeat(heads // kv_num_heads, 1), k.repeat(heads // kv_num_heads, 1)
    shape = (batch, heads, key_size, v.shape[3])
    check_shape(past, "past_state", shape)
    state = np.zeros(shape, np.float32) if past is None else past.astype(np.float32)
    if decay is not None:
        one_of(decay.shape, [(batch, time, heads), (batch, time, heads * key_size)], "the shape of decay")
        decay = np.exp(split_heads(widen(decay), "decay", heads))
    if beta is not None:
        one_of(beta.shape, [(batch, time, heads), (batch, time, 1)], "the shape of beta")

    readers = q.reshape(batch, heads, q.shape[1] // heads, time, key_size)
    y = np.empty((*readers.shape[:4], v.shape[3]), np.float32)
    state_dtype = query.dtype if past is None else past.dtype
    states = np.empty((batch, time, *shape[1:]), state_dtype) if len(node.outputs) > 2 else None
    for t in range(time):
        if decay is not None:
            state *= decay[:, :, t, :, None]
        update = v[:, :, t, None]
        if beta is not None:
            update = widen(beta[:, t, :, None, None]) * (update - k[:, :, t, None] @ state)
        state += k[:, :, t, :, None] * update
        y[:, :, :, t] = readers[:, :, :, t] @ state
        if states is not None:
            states[:, t] = state
    y *= scale or 1 / math.sqrt(key_size)
    outputs = merge_heads(y.reshape(*q.shape[:3], v.shape[3])).astype(query.dtype), state.astype(state_dtype)
    return outputs if states is None else (*outputs, states)


def _linear_attention_shapes(node: Node) -> list[PartialShape]:
    query_heads, value_heads = node.attribute("q_num_heads"), node.attribute("v_num_heads")
    state_heads = value_heads or node.attribute("kv_num_heads")
    batch, time, width = sizes_of(node, 0, 3)
    value_size = quotient(sizes_of(node, 2, 3)[2], state_heads)
    state = [state_heads, quotient(width, query_heads), value_size]
    y = [batch, time, times(value_size, value_heads or query_heads)]
    return [y, [batch, *state], [batch, time, *state]]


record("LinearAttention", shapes=_linear_attention_shapes)


@kernel("CausalConvWithState")
def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Array, Array]:
    check_rank(x, "the input", 3)
    check_rank(weight, "weight", 3)
    (batch, channels, length), size = x.shape, positive(weight.shape[2], "the kernel's size")
    history = checked_shape((batch, channels, (size - 1) * positive(dilation, "dilation")), x.itemsize)
    check_shape(weight, "weight", (channels, 1, size))
    check_shape(bias, "bias", (channels,))
    check_shape(past, "past_state", history)
    joined = np.concatenate([np.zeros(history, x.dtype) if past is None else past, x], 2)
    samples, y = widen(joined), np.zeros(x.shape, widen(x[:0]).dtype)
    for tap in range(size):
        y += widen(weight[..., tap]) * samples[..., tap * dilation : tap * dilation + length]
    if bias is not None:
        y += widen(bias)[:, None]
    if one_of(activation, ("none", "silu", "swish"), "activation") != "none":
        y = swish(y)
    return y.astype(x.dtype, copy=False), joined[..., length:]


def _causal_conv_shapes(node: Node) -> list[PartialShape]:
    x, size = sizes_of(node, 0, 3), sizes_of(node, 1, 3)[2]
    history = None if size is None else (size - 1) * (node.attribute("dilation") or 1)
    return [x, [*x[:2], history]]


record("CausalConvWithState", shapes=_causal_conv_shapes)
