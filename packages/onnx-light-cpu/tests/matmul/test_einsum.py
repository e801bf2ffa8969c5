"""Einsum becomes native steps around MatMul."""

import pytest
from graph_builder import Graph

EQUATIONS = [
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("abc,cde->abde", (2, 3, 4), (4, 5, 6)),
    ("abcd,cde->abe", (2, 3, 4, 5), (4, 5, 6)),
    ("bmchw,bnmc->bmhwn", (2, 3, 4, 5, 6), (2, 7, 3, 4)),
    ("bi,bi->b", (3, 4), (3, 4)),
    ("i,i", (4,), (4,)),
    ("i,j->ji", (3,), (4,)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 6)),
    ("...i,...i->", (2, 3), (2, 3)),
    ("ijk,jkl->il", (2, 1, 3), (4, 1, 5)),
    ("bij,bjk->bik", (1, 2, 3), (4, 3, 5)),
    ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
    ("ij,kl->ik", (2, 3), (4, 5)),
    ("ijk->kj", (2, 3, 4)),
    ("ij->ij", (2, 3)),
    (",i->i", (), (3,)),
    ("ijk,kl->ijl", (2, 0, 3), (3, 4)),
    ("ijk,jkl->il", (2, 0, 3), (0, 3, 4)),
]


@pytest.mark.parametrize("case", EQUATIONS, ids=[case[0] for case in EQUATIONS])
@pytest.mark.parametrize("fixed", [True, False])
def test_equations(case, fixed):
    equation, *shapes = case
    g = Graph()
    y = g(
        "Einsum",
        *(g.input(shape, None if fixed else [None] * len(shape)) for shape in shapes),
        equation=equation,
    )
    assert "Einsum" not in g.check(y)
    assert all(step.native for step in g.session(y).explain())


def test_a_dense_layer_is_packed_and_fused():
    g = Graph()
    y = g("Einsum", g.input((2, 3, 8), ["b", "t", 8]), g.normal(5, 8), equation="btc,dc->btd")
    g.check(g("Relu", g("Add", y, g.normal(5))), steps=["Linear"])


def test_a_diagonal_stays():
    g = Graph()
    assert g.check(g("Einsum", g.input((3, 3)), equation="ii->i")) == ["Einsum"]
