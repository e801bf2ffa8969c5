"""NaN and infinity must reach the same outputs as in the unfused graph or the specification."""

import numpy as np
import pytest
from graph_builder import Graph

MS = {"domain": "com.microsoft"}

# These reach the decoding kernel with one run of keys and with several, and the tiled one likewise.
sizes = pytest.mark.parametrize(("queries", "keys"), [(1, 9), (3, 300), (20, 40), (110, 500)])
flaws = pytest.mark.parametrize("flaw", [np.nan, np.inf])
operands = pytest.mark.parametrize("operand", ["query", "key", "value"])


def flawed(g, queries, keys, operand, flaw):
    """Returns Q, K and V by heads. One head has the flaw at its first position, and another at its last."""
    arrays = {
        name: g.normal(2, 2, queries if name == "query" else keys, 8) for name in ("query", "key", "value")
    }
    arrays[operand][0, 0, 0, 3] = arrays[operand][1, 1, -1, 5] = flaw
    return arrays.values()


def merged(x):
    return np.ascontiguousarray(x.swapaxes(1, 2)).reshape(len(x), x.shape[2], -1)


@sizes
@flaws
@operands
@pytest.mark.parametrize("guarded", [False, True])
def test_spelled_out_attention(queries, keys, flaw, operand, guarded):
    g = Graph()
    q, k, v = map(g.input, flawed(g, queries, keys, operand, flaw))
    mask = np.zeros((queries, keys), np.float32)
    mask[:, -1] = mask[1:2] = -np.inf
    weights = g("Softmax", g("Add", g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2])), g.input(mask)))
    if guarded:
        weights = g("Where", g("IsNaN", weights), 0.0, weights)
    g.check(g("MatMul", weights, v), steps=["FusedAttention"])


@sizes
@flaws
@operands
@pytest.mark.parametrize("hiding", ["causal", "window", "lengths", "short mask", "empty row"])
def test_standard_attention(queries, keys, flaw, operand, hiding):
    g = Graph(opset=25)
    inputs = list(map(g.input, flawed(g, queries, keys, operand, flaw)))
    attributes = {"causal": {"is_causal": 1}, "window": {"left_window_size": 2}}.get(hiding, {})
    if hiding in ("lengths", "window"):
        inputs += [None, None, None, g.input(np.int64([keys, 0 if hiding == "lengths" else keys - 3]))]
    elif hiding == "short mask":
        inputs.append(g.input((queries, keys - 4)))
    elif hiding == "empty row":
        inputs.append(g.input(np.arange(queries * keys).reshape(queries, keys) >= keys))
    g.check(g("Attention", *inputs, **attributes), steps=["Attention"])


@sizes
@flaws
@operands
@pytest.mark.parametrize("filter_value", [-1e4, -np.inf])
def test_multi_head_attention(queries, keys, flaw, operand, filter_value):
    g = Graph()
    inputs = [g.input(merged(x)) for x in flawed(g, queries, keys, operand, flaw)]
    padding = np.ones((2, keys), np.int32)
    padding[0, :2] = padding[1, -2:] = 0
    attributes = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": filter_value}
    y = g("MultiHeadAttention", *inputs, None, g.input(padding), **attributes, **MS)
    g.check(y, steps=["MultiHeadAttention"])


def test_a_filter_value_of_minus_infinity_only_hides_the_padding():
    g = Graph()
    inputs = *(g.input((1, 5, 8)) for _ in "qkv"), None, g.input(np.int32([[1, 1, 1, 0, 0]]))
    results = [
        g("MultiHeadAttention", *inputs, num_heads=2, mask_filter_value=low, **MS) for low in (-np.inf, -1e4)
    ]
    np.testing.assert_array_equal(*g.session(*results).run(None, g.feeds))


@sizes
@flaws
@operands
@pytest.mark.parametrize("window", [-1, 4])
def test_group_query_attention(queries, keys, flaw, operand, window):
    g = Graph()
    q, k, v = flawed(g, queries, keys, operand, flaw)
    new = [g.input(merged(x[:, :, -queries:])) for x in (q, k, v)]
    past = [g.input(x[:, :, :-queries].copy()) for x in (k, v)]
    lengths = g.input(np.int32([keys - 1] * 2)), np.int32(keys)
    attributes = {"num_heads": 2, "kv_num_heads": 2, "local_window_size": window}
    outputs = g("GroupQueryAttention", *new, *past, *lengths, outputs=3, **attributes, **MS)
    g.check(*outputs, steps=["GroupQueryAttention"])
