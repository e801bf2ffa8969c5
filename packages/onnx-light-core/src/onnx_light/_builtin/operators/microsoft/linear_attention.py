"""onnxruntime's forms of the layers of linear-attention models, computed by the standard ones."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from onnx_light import Array, DType, Node, Value, kernel

from .._records import quotient, times
from .._support import check_rank, check_shape, ints, one_of, positive, widen
from .._translation import Op, all_outputs
from ..arithmetic.activations import sigmoid, softplus
from ..layers import linear_attention as standard
from .common import DOMAIN, FOR_THE_CPU, Inferred, dims_of, dtype_of, first_set, refusing, schema_of, shape_of

_STANDARD_OPSET = 29  # Here LinearAttention has v_num_heads, and CausalConvWithState has dilation.
_NO_SPECULATION = "build the model without the options for speculative decoding"
# These are added to a squared norm. Kimi Delta Attention, whose gate is a sigmoid, has its own.
_L2_EPSILON, _KIMI_L2_EPSILON = 1e-12, 1e-6


def _with_heads(x: Array, name: str, size: int, heads: int) -> Array:
    """Repeats each head of a (batch, time, width) tensor, so that there are at least this many."""
    check_rank(x, name, 3)
    own, rest = divmod(x.shape[2], size)
    if rest or not own or (own < heads and heads % own):
        raise ValueError(f"{name} of shape {x.shape} does not give {heads} heads of size {size}")
    if own >= heads:
        return x
    return x.reshape(*x.shape[:2], own, size).repeat(heads // own, 2).reshape(*x.shape[:2], heads * size)


@kernel("LinearAttention", DOMAIN)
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
    state_window: int = 0,
    update_rule: str = "gated_delta",
    node: Node,
) -> tuple[Array, ...]:
    """Queries and keys may have fewer heads than the values, which then share them."""
    check_rank(query, "query", 3)
    size = positive(query.shape[2] // positive(q_num_heads, "q_num_heads"), "the head size")
    outputs: tuple[Array, ...] = standard.linear_attention(
        _with_heads(query, "query", size, kv_num_heads),
        _with_heads(key, "key", size, kv_num_heads),
        *(value, past, decay, beta),
        q_num_heads=max(q_num_heads, kv_num_heads),
        kv_num_heads=kv_num_heads,
        scale=scale,
        update_rule=update_rule,
        node=node,
    )
    return outputs[:2]


def _expand_linear_attention(node: Node, op: Op) -> list[Value] | None:
    query_heads, value_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    query_width, key_width = dims_of(node, 0, 3)[2], dims_of(node, 1, 3)[2]
    key_heads = min(query_heads, value_heads)
    if (
        key_heads < 1
        or None in (query_width, key_width)
        or query_width * key_heads != key_width * query_heads
    ):
        return None
    y = op(
        "LinearAttention",
        *node.inputs,
        opset=_STANDARD_OPSET,
        outputs=2,
        q_num_heads=query_heads,
        kv_num_heads=key_heads,
        v_num_heads=value_heads if value_heads > key_heads else None,
        scale=node.attribute("scale"),
        update_rule=node.attribute("update_rule"),
    )
    return all_outputs(y)


def _infer_linear_attention(node: Node) -> Inferred:
    query_heads, value_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    batch, time, width = dims_of(node, 0, 3)
    value_size = quotient(dims_of(node, 2, 3)[2], value_heads)
    y = (batch, time, times(value_size, max(query_heads, value_heads)))
    state = (batch, value_heads, quotient(width, query_heads), value_size)
    return [(dtype_of(node), y), (dtype_of(node, 3 if node.optional(3) else 0), state)]


@kernel("CausalConvWithState", DOMAIN)
def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> tuple[Array, Array]:
    outputs: tuple[Array, Array] = standard.causal_conv_with_state(
        x, weight, bias, past, activation=activation, dilation=dilation
    )
    return outputs


def _unsupported_convolution(node: Node) -> str | None:
    if option := first_set(node, "state_window", "state_update_capacity"):
        return f"{option} is not supported; {_NO_SPECULATION}"
    option = first_set(node, "channels_last", "input_channel_offset", "input_channels", "state_length")
    if option or node.attribute("ndim") != 1 or node.attribute("state_channels_last") == 1:
        return f"only the layout (batch, channels, time) is supported, for input and state; {FOR_THE_CPU}"
    return None


def _expand_convolution(node: Node, op: Op) -> list[Value]:
    attributes = {name: node.attribute(name) for name in ("activation", "dilation")}
    return all_outputs(
        op("CausalConvWithState", *node.inputs, opset=_STANDARD_OPSET, outputs=2, **attributes)
    )


def _infer_convolution(node: Node) -> Inferred:
    x, taps = dims_of(node, 0, 3), dims_of(node, 1, 3)[2]
    history = None if taps is None else (taps - 1) * node.attribute("dilation")
    return [(dtype_of(node), x), (dtype_of(node), (*x[:2], history))]


def _split_packed(packed: Array, state: Array | None) -> list[Array]:
    """Returns the queries, keys and values by heads. Only the state tells their sizes."""
    if state is None:
        raise ValueError("packed queries, keys and values need initial_state")
    _, value_heads, value_size, size = state.shape
    heads = (packed.shape[-1] - value_heads * value_size) // (2 * positive(size, "the head size"))
    query, key, value = np.split(packed, [heads * size, 2 * heads * size], axis=-1)
    tokens = packed.shape[:-1]
    return [
        query.reshape(*tokens, heads, size),
        key.reshape(*tokens, heads, size),
        value.reshape(*tokens, value_heads, value_size),
    ]


def _log_decay(decay: Array, a_log: Array | None, bias: Array | None, activation: str, bound: float) -> Array:
    """`decay` is (tokens, heads, 1 or the head size)."""
    if one_of(activation, ("none", "softplus", "qwen", "sigmoid", "kda"), "gate_activation") == "none":
        return decay
    if a_log is None or bias is None:
        raise ValueError(f"gate_activation {activation!r} needs a_log and dt_bias")
    check_shape(a_log, "a_log", decay.shape[1:2])
    rate, shifted = np.exp(a_log)[:, None], decay + bias.reshape(decay.shape[1], -1)
    if activation in ("softplus", "qwen"):
        return np.asarray(-rate * softplus(shifted))
    return np.asarray(bound * sigmoid(rate * shifted))


def _sequence_starts(tokens: tuple[int, ...], given: Array | None, state: Array | None) -> list[int]:
    """Returns where each sequence starts among all the tokens, and where the last one ends."""
    count = int(np.prod(tokens))
    if given is not None:
        starts = ints(given)
    elif len(tokens) == 2:
        starts = [sequence * tokens[1] for sequence in range(tokens[0] + 1)]
    elif state is not None:
        starts = [sequence * (count // max(len(state), 1)) for sequence in range(len(state) + 1)]
    else:
        raise ValueError("tokens without a batch axis need cu_seqlens or initial_state")
    if starts[:1] != [0] or starts[-1] != count or starts != sorted(starts):
        raise ValueError(f"sequences that start at {starts} do not divide {count} tokens")
    return starts


@kernel("GatedDeltaNet", DOMAIN)
def gated_delta_net(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    cu_seqlens: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    initial_state: Array | None = None,
    a_log: Array | None = None,
    dt_bias: Array | None = None,
    *,
    beta_activation: str = "none",
    chunk_size: int = 64,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
    update_rule: str = "gated_delta",
    node: Node,
) -> tuple[Array, ...]:
    """It is LinearAttention on sequences of any lengths, with activated gates and a transposed state."""
    if initial_state is not None:
        check_rank(initial_state, "initial_state", 4)
    q, k, v = _split_packed(query, initial_state) if key is None or value is None else (query, key, value)
    one_of(q.ndim, (3, 4), "the rank of the query")
    tokens, (heads, size), (value_heads, value_size) = q.shape[:-2], q.shape[-2:], v.shape[-2:]
    check_shape(k, "key", q.shape)
    check_shape(v, "value", (*tokens, value_heads, value_size))
    check_shape(beta, "beta", (*tokens, value_heads))
    starts = _sequence_starts(tokens, cu_seqlens, initial_state)
    count, state_shape = starts[-1], (len(starts) - 1, value_heads, value_size, size)
    check_shape(initial_state, "initial_state", state_shape)

    q, k = widen(q), widen(k)
    if qk_l2_norm:
        epsilon = _KIMI_L2_EPSILON if gate_activation in ("sigmoid", "kda") else _L2_EPSILON
        q, k = (x / np.sqrt(np.square(x).sum(-1, keepdims=True) + epsilon) for x in (q, k))
    if decay is not None:
        one_of(decay.shape, [(*tokens, value_heads), (*tokens, value_heads, size)], "the shape of decay")
        by_head = widen(decay).reshape(count, value_heads, size if decay.ndim == q.ndim else 1)
        decay = _log_decay(by_head, a_log, dt_bias, gate_activation, gate_lower_bound)
    if beta is not None and one_of(beta_activation, ("none", "sigmoid"), "beta_activation") == "sigmoid":
        beta = sigmoid(widen(beta))
    rows = [
        None if x is None else x.reshape(1, count, x.size // max(count, 1)) for x in (q, k, v, decay, beta)
    ]

    y = np.empty((count, value_heads * value_size), query.dtype)
    states = np.zeros(state_shape, np.float32) if initial_state is None else initial_state.astype(np.float32)
    for sequence, (start, end) in enumerate(pairwise(starts)):
        if start == end:
            continue
        own = [None if x is None else x[:, start:end] for x in rows]
        result, state, *_ = standard.linear_attention(
            *(*own[:3], states[sequence].swapaxes(1, 2)[None], *own[3:]),
            q_num_heads=heads,
            kv_num_heads=heads,
            v_num_heads=value_heads,
            scale=scale,
            update_rule=update_rule,
            node=node,
        )
        y[start:end], states[sequence] = result[0], state[0].swapaxes(1, 2)
    return y.reshape(v.shape), states, np.zeros((len(states), 0), np.float32)


def _infer_delta_net(node: Node) -> Inferred:
    query, value, state = shape_of(node, 0), shape_of(node, 2), dims_of(node, 6, 4)
    if node.optional(2) is None:
        value = (*query[:-1], *state[1:3]) if query else None
    elif node.optional(6) is None and query and value:
        state = (value[0] if len(value) == 4 and not node.optional(3) else None, *value[-2:], query[-1])
    return [(dtype_of(node), value), (DType.FLOAT, state), (DType.FLOAT, (state[0], 0))]


SCHEMAS = [
    schema_of(
        causal_conv_with_state,
        _infer_convolution,
        expand=_expand_convolution,
        unsupported=_unsupported_convolution,
    ),
    schema_of(
        gated_delta_net, _infer_delta_net, unsupported=refusing(_NO_SPECULATION, "state_update_capacity")
    ),
    schema_of(
        linear_attention,
        _infer_linear_attention,
        expand=_expand_linear_attention,
        unsupported=refusing(_NO_SPECULATION, "state_window"),
    ),
]
