"""MoE and QMoE."""

from functools import partial

import numpy as np
import pytest
from single_node import Constant, SingleNode, floats, integers

microsoft = partial(SingleNode, "com.microsoft")
EXPERTS, HIDDEN, INNER = 5, 64, 96
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
TOLERANCE = {"rtol": 1e-4, "atol": 2e-5}


def layer_shapes(attributes):
    width = 2 * INNER if attributes.get("activation_type") in ("swiglu", "geglu") else INNER
    return (EXPERTS, width, HIDDEN), (EXPERTS, HIDDEN, INNER)


def tokens(*shape):
    return [floats(*shape, HIDDEN), floats(int(np.prod(shape)), EXPERTS)]


def float_layer(shape, seed=0):
    return [Constant(floats(*shape, seed=seed) / 8), Constant(floats(*shape[:2], seed=seed))]


def moe(shape, **attributes):
    first, second = layer_shapes(attributes)
    return microsoft("MoE", [*tokens(*shape), *float_layer(first), *float_layer(second)], **attributes)


def qmoe(shape, bits, block, *, zero_points=False, router_weights=None, **attributes):
    inputs, zeros = tokens(*shape), []
    for experts, rows, depth in layer_shapes(attributes):
        grid = (experts, rows, depth // block) if block else (experts, rows)
        scales = np.abs(floats(*grid)) / (4 * 2**bits)
        codes = integers(np.uint8, experts, rows, depth * bits // 8)
        inputs += map(Constant, (codes, scales, floats(experts, rows)))
        zeros.append(
            Constant(integers(np.uint8, *grid[:-1], -(-grid[-1] * bits // 8))) if zero_points else None
        )
    inputs += [None, None, None, *zeros, None, router_weights]
    return microsoft("QMoE", inputs, expert_weight_bits=bits, block_size=block or None, **attributes)


@pytest.mark.parametrize("shape", [(1,), (2, 9), (130,)])
@pytest.mark.parametrize(
    "attributes",
    [
        {"k": 2, "normalize_routing_weights": 1, **SWIGLU},
        {"k": 4, **GPT_OSS},
        *({"k": 2, "activation_type": name} for name in ("relu", "gelu", "silu", "identity")),
    ],
)
def test_moe(shape, attributes):
    moe(shape, **attributes).matches_onnxruntime(**TOLERANCE)


def test_a_long_prompt_goes_through_in_runs():
    moe((1100,), k=1, **SWIGLU).matches_onnxruntime(**TOLERANCE)


@pytest.mark.parametrize("shape", [(1, 1), (23,)])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (8, 0), (4, 16), (4, 32), (2, 0), (2, 32)])
@pytest.mark.parametrize("zero_points", [False, True])
def test_qmoe(shape, bits, block, zero_points):
    node = qmoe(shape, bits, block, zero_points=zero_points, k=2, normalize_routing_weights=1, **GPT_OSS)
    node.matches_onnxruntime(**TOLERANCE)


@pytest.mark.parametrize(("bits", "level"), [(8, 0), (4, 4), (8, 4)])
def test_qmoe_with_eight_bit_activations(bits, level):
    """onnxruntime rounds the activations in all these cases, and the native kernel at level 4."""
    node = qmoe((23,), bits, 32, accuracy_level=level, k=3, normalize_routing_weights=1, **SWIGLU)
    node.matches_onnxruntime(rtol=0, atol=0.02 * np.abs(node.peer()[0]).max())


@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights_mix_the_experts_that_the_scores_choose(normalize):
    weights = np.abs(floats(7, EXPERTS, seed=3))
    node = qmoe((7,), 4, 32, router_weights=weights, k=2, normalize_routing_weights=normalize, **SWIGLU)
    node.matches_onnxruntime(**TOLERANCE)


def test_qmoe_normalizes_only_if_asked():
    """On a CPU, onnxruntime's QMoE always does, though its MoE does not."""
    node = qmoe((7,), 4, 32, k=2, **SWIGLU)
    shares = np.sort(np.exp(node.inputs[1]), axis=1)
    (normalized,) = qmoe((7,), 4, 32, k=2, normalize_routing_weights=1, **SWIGLU).peer()
    node.gives(normalized * (shares[:, -2:].sum(1) / shares.sum(1))[:, None], **TOLERANCE)


def test_the_layouts_of_a_gated_layer_agree():
    """onnxruntime takes only the interleaved one on a CPU."""
    interleaved = moe((6,), k=2, **SWIGLU)
    x, logits, weights, bias, *second = interleaved.inputs
    gate, linear = (
        [Constant(np.ascontiguousarray(part.value[:, i::2])) for part in (weights, bias)] for i in (0, 1)
    )
    joined = [Constant(np.concatenate([a.value, b.value], 1)) for a, b in zip(gate, linear, strict=True)]
    for inputs, attributes in (
        ([*joined, *second], {"activation_type": "swiglu", "swiglu_fusion": 2}),
        ([*gate, *second, *linear], {"activation_type": "swiglu"}),
        ([*gate, *second, *linear], {"activation_type": "silu"}),
    ):
        microsoft("MoE", [x, logits, *inputs], k=2, **attributes).gives(*interleaved.peer(), **TOLERANCE)


def test_geglu():
    node = moe((4,), k=1, normalize_routing_weights=1, activation_type="geglu", swiglu_fusion=1)
    x, logits, *constants = node.inputs
    w1, b1, w2, b2 = (constant.value[logits.argmax(1)].astype(np.float64) for constant in constants)
    both = np.einsum("tnk,tk->tn", w1, x) + b1
    gate, linear = both[:, 0::2], both[:, 1::2]
    hidden = linear * gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3)))
    node.gives((np.einsum("tnk,tk->tn", w2, hidden) + b2).astype(np.float32), **TOLERANCE)


def test_a_nan_stays_in_its_token():
    x, logits, *layers = moe((6,), k=2, **GPT_OSS).inputs
    (expected,) = microsoft("MoE", [x, logits, *layers], k=2, **GPT_OSS).peer()
    x[1, 3] = logits[4, 2] = expected[1] = expected[4] = np.nan
    microsoft("MoE", [x, logits, *layers], k=2, **GPT_OSS).gives(expected, **TOLERANCE)


def test_malformed_mixtures():
    moe((3,), k=6).fails("k must lie in")
    x, logits, *layers = moe((3,)).inputs
    microsoft("MoE", [x, logits[:2], *layers]).fails("router_probs")
    microsoft("MoE", [x[:, :32], logits, *layers]).fails("fc1 must hold")
    microsoft("MoE", [x, logits, *layers], **SWIGLU).fails("fc1 must hold")
