"""Spelled-out attention at the edge of its formula."""

import pytest
from graph_builder import Graph


@pytest.mark.parametrize(
    "query, key, value, mask",
    [
        ((1, 2, 1, 4), (1, 2, 5, 4), (1, 2, 5, 4), (3, 5)),
        ((1, 1, 3, 4), (2, 2, 5, 4), (1, 2, 5, 4), (2, 1, 1, 1)),
        ((1, 1, 3, 4), (1, 1, 5, 4), (2, 2, 5, 4), ()),
        ((1, 2, 3, 4), (1, 2, 0, 4), (1, 2, 0, 4), (3, 0)),
        ((1, 2, 3, 0), (1, 2, 5, 0), (1, 2, 5, 4), (3, 5)),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_attention_that_broadcasts(query, key, value, mask, symbolic):
    g = Graph()
    q, k, v, m = (g.input(s, [None] * len(s) if symbolic else None) for s in (query, key, value, mask))
    scores = g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2]))
    g.check(g("MatMul", g("Softmax", g("Add", scores, m)), v))


@pytest.mark.parametrize("queries", [1, 40])
def test_a_mask_stretches_a_single_key(queries):
    g = Graph()
    scores = g("MatMul", g.input((1, 2, queries, 4)), g.input((1, 2, 4, 1), [1, 2, 4, "keys"]))
    weights = g("Softmax", g("Add", scores, g.input((queries, 5))))
    g.check(g("MatMul", weights, g.input((1, 2, 5, 4))), steps=["FusedAttention"])


def test_factors_that_keep_the_scores_in_range_stay_ahead_of_the_product():
    g = Graph()
    q, k = (g("Mul", g.input(g.normal(*shape, scale=1e22)), 1e-5) for shape in [(2, 3, 4), (2, 4, 5)])
    y = g("MatMul", g("Softmax", g("MatMul", q, k)), g.input((2, 5, 4)))
    g.check(y, steps=["Mul", "Mul", "FusedAttention"])
