"""The operators of language models with linear attention, multimodal positions or sparse attention."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from single_node import Constant, SingleNode, floats, integers

microsoft = partial(SingleNode, "com.microsoft")
X = floats(2, 5, 24)


def test_gated_add():
    microsoft("GatedAdd", [X, floats(2, 5, 24, seed=1), floats(2, 5, 1)]).matches_onnxruntime()


@pytest.mark.parametrize("activation", [None, "sigmoid", "swish"])
@pytest.mark.parametrize("size", [8, 24])
def test_gated_rms_norm(activation, size):
    inputs = [X, Constant(floats(size)), floats(2, 5, 24, seed=1)]
    microsoft("GatedRMSNorm", inputs, activation=activation, epsilon=0.01).matches_onnxruntime()


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_linear_attention_gate(outputs, dtype, tolerance):
    inputs = [X.astype(dtype), floats(24), -np.abs(floats(24, seed=1)), floats(2, 5, 24, seed=2, dtype=dtype)]
    node = microsoft("LinearAttentionGate", inputs[: 2 + outputs], outputs=outputs)
    node.matches_onnxruntime(rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 5, 32), {"num_heads": 2}),
        ((2, 5, 32), {"num_heads": 2, "interleaved": 1, "scale": 0.5}),
        ((2, 3, 5, 16), {}),
        ((2, 5, 48), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_multimodal_rotary_embedding(layout, shape, attributes):
    positions = integers(np.int64, 3, 2, 5, low=0, high=40)
    caches = [Constant(floats(40, 8, seed=seed)) for seed in (0, 1)]
    node = partial(microsoft, "MRotaryEmbedding", mrope_section=[4, 3, 1], mrope_layout=layout, **attributes)
    node([floats(*shape), positions, *caches]).matches_onnxruntime()
    node([floats(*shape), positions - 40, *caches]).fails("ind")


@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize(
    "attributes", [{}, {"activation": "silu", "dilation": 2, "ndim": 1, "state_window": 0}]
)
def test_causal_convolution(has_past, attributes):
    past = floats(2, 5, 3 * attributes.get("dilation", 1)) if has_past else None
    inputs = [X, Constant(floats(5, 1, 4)), Constant(floats(5)), past]
    microsoft("CausalConvWithState", inputs, outputs=2, **attributes).matches_onnxruntime()


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("query_heads", "key_heads", "heads"), [(2, 2, 2), (4, 2, 2), (2, 2, 4), (2, 4, 4)])
def test_linear_attention(rule, query_heads, key_heads, heads):
    q, k, v = floats(2, 5, query_heads * 8), floats(2, 5, key_heads * 8, seed=1) / 4, floats(2, 5, heads * 6)
    decay = -np.abs(floats(2, 5, heads)) if "gated" in rule else None
    beta = np.abs(floats(2, 5, heads, seed=1)) / 2 if "delta" in rule else None
    inputs = [q, k, v, floats(2, heads, 8, 6), decay, beta]
    attributes = {"q_num_heads": query_heads, "kv_num_heads": heads, "update_rule": rule}
    microsoft("LinearAttention", inputs, outputs=2, **attributes).matches_onnxruntime()


@pytest.mark.parametrize(
    ("tokens", "starts", "is_packed"),
    [((2, 5), None, False), ((10,), None, False), ((10,), [0, 3, 10], False), ((10,), [0, 3, 10], True)],
)
@pytest.mark.parametrize(("gate", "by_key"), [("none", False), ("softplus", False), ("sigmoid", True)])
def test_gated_delta_net(tokens, starts, is_packed, gate, by_key):
    parts = [floats(*tokens, 2, 8), floats(*tokens, 2, 8, seed=1), floats(*tokens, 4, 6)]
    parts[1][0] *= 1e-5  # The norm of such a key shows the epsilon.
    if is_packed:
        parts = [np.concatenate([part.reshape(*tokens, -1) for part in parts], -1), None, None]
    heads = (4, 8) if by_key else (4,)
    gates = [-np.abs(floats(*tokens, *heads)), floats(*tokens, 4, seed=1)]
    inputs = [*parts, starts and np.int32(starts), *gates, floats(2, 4, 6, 8)]
    if gate != "none":
        inputs += [floats(4), floats(*heads, seed=1)]
    attributes = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    microsoft("GatedDeltaNet", inputs, outputs=2, **attributes).matches_onnxruntime()


def peer_with_shared_caches(node):
    """onnxruntime runs SparseAttention only if each present is its past."""
    session = onnxruntime.InferenceSession(node.model)
    binding, values = session.io_binding(), []
    for name, array in node.feeds.items():
        values.append(onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()))
        binding.bind_ortvalue_input(name, values[-1])
    y, *presents = (output.name for output in session.get_outputs())
    binding.bind_output(y)
    for name, cache in zip(presents, values[3:5], strict=True):
        binding.bind_ortvalue_output(name, cache)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def sparse_attention(time, lengths, do_rotary=0):
    caches = [floats(2, 2, 64, 16, seed=seed) for seed in (0, 1)]
    for cache in caches:
        for sequence, length in enumerate(lengths):
            cache[sequence, :, length - time :] = 0
    rows = np.int32([[0, 1, 3, 5, 7], [0, 1, 2, 4, 7]])
    columns = np.int32([[0, 0, 1, 1, 2, 2, 3], [0, 1, 0, 2, 0, 1, 3]])
    inputs = [floats(2, time, 64), floats(2, time, 32), floats(2, time, 32, seed=1), *caches, rows, columns]
    inputs += [
        np.int32(max(lengths)),
        np.int32(lengths),
        *[floats(64, 8), floats(64, 8, seed=1)][: 2 * do_rotary],
    ]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": do_rotary}
    return microsoft("SparseAttention", inputs, outputs=3, **attributes)


@pytest.mark.parametrize(("time", "length"), [(50, 50), (1, 37), (1, 61)])
@pytest.mark.parametrize("do_rotary", [0, 1])
def test_sparse_attention(time, length, do_rotary):
    node = sparse_attention(time, [length] * 2, do_rotary)
    node.gives(*peer_with_shared_caches(node))


def test_each_sequence_has_the_blocks_of_its_own_position():
    """In onnxruntime, a sequence's result changes with the length of another."""
    first, second = (peer_with_shared_caches(sparse_attention(1, [length] * 2)) for length in (61, 37))
    sparse_attention(1, [61, 37]).gives(*(np.stack([a[0], b[1]]) for a, b in zip(first, second, strict=True)))
