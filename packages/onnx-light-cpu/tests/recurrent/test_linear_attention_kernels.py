"""LinearAttention and CausalConvWithState."""

import numpy as np
import onnx
import pytest
from graph_builder import Graph

import onnx_light

OPSET = 29
pytestmark = pytest.mark.skipif(onnx.defs.onnx_opset_version() < OPSET, reason="onnx lacks the operators")


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("query_heads", "key_heads", "value_heads"), [(2, 2, 0), (6, 2, 0), (2, 2, 4)])
@pytest.mark.parametrize(
    ("time", "key_size", "value_size", "is_fine"), [(1, 8, 3, False), (9, 33, 85, True), (0, 4, 16, False)]
)
def test_linear_attention(rule, query_heads, key_heads, value_heads, time, key_size, value_size, is_fine):
    """A fine layer has a decay for each feature of the keys, one rate for all heads, and no past."""
    g, heads = Graph(OPSET), value_heads or key_heads
    q, v = g.input((2, time, query_heads * key_size)), g.input((2, time, heads * value_size))
    k = g.input(g.normal(2, time, key_heads * key_size, scale=key_size**-0.5))
    past = None if is_fine else g.input((2, heads, key_size, value_size))
    decay = (
        g.input(-np.abs(g.normal(2, time, heads * key_size if is_fine else heads)))
        if "gated" in rule
        else None
    )
    beta = g.input(np.abs(g.normal(2, time, 1 if is_fine else heads)) / 2) if "delta" in rule else None
    attributes = {"q_num_heads": query_heads, "kv_num_heads": key_heads, "v_num_heads": value_heads or None}
    outputs = g("LinearAttention", q, k, v, past, decay, beta, outputs=2, update_rule=rule, **attributes)
    g.check(*outputs, steps=["LinearAttention"])


@pytest.mark.parametrize("length", [0, 1, 2, 37, 700])
@pytest.mark.parametrize(
    ("taps", "dilation", "activation"), [(4, 1, "silu"), (3, 2, "none"), (1, 1, "swish")]
)
@pytest.mark.parametrize("is_first", [False, True])
def test_causal_convolution(length, taps, dilation, activation, is_first):
    g = Graph(OPSET)
    inputs = [g.input((2, 19, length)), g.normal(19, 1, taps)]
    if not is_first:
        inputs += [g.normal(19), g.input((2, 19, (taps - 1) * dilation))]
    outputs = g("CausalConvWithState", *inputs, outputs=2, activation=activation, dilation=dilation)
    g.check(*outputs, steps=["CausalConvWithState"])


def test_a_state_of_another_shape_is_refused():
    g = Graph(OPSET)
    x, state = g.input((1, 2, 8)), g.input((1, 2, 4, 5))
    for outputs in (
        g("LinearAttention", x, x, x, state, outputs=2, q_num_heads=2, kv_num_heads=2, update_rule="linear"),
        g("CausalConvWithState", x, g.normal(2, 1, 3), None, state, outputs=2),
    ):
        with pytest.raises(onnx_light.OnnxLightError, match="past_state must have shape"):
            g.session(*outputs).run(None, g.feeds)
