"""Attention whose mask is the same for all queries takes a method of its own."""

import numpy as np
import pytest
from graph_builder import Graph


@pytest.mark.parametrize(("depth", "value_depth"), [(1, 1), (8, 8), (15, 6), (32, 31), (64, 64), (128, 3)])
@pytest.mark.parametrize(("queries", "keys"), [(17, 1), (33, 65), (70, 203)])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("keys_are_transposed", [False, True])
def test_against_the_formula(depth, value_depth, queries, keys, masked, keys_are_transposed):
    g = Graph()
    q, k, v = g.normal(2, 3, queries, depth), g.normal(2, 3, depth, keys), g.normal(2, 3, keys, value_depth)
    q[0, 0, 1, 0], k[0, 1, 0, -1], v[0, 2, 0, 0] = np.nan, np.inf, np.nan
    k = (
        g("Transpose", g.input(k.swapaxes(2, 3).copy()), perm=[0, 1, 3, 2])
        if keys_are_transposed
        else g.input(k)
    )
    scores = g("Mul", g("MatMul", g.input(q), k), depth**-0.5)
    if masked:
        mask = np.zeros((2, 1, 1, keys), np.float32)
        mask[1, ..., :64] = -np.inf
        scores = g("Add", scores, g.input(mask))
    assert "FusedAttention" in g.check(g("MatMul", g("Softmax", scores), g.input(v)))
