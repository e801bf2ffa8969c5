import numpy as np
import pytest
from graph_builder import Graph


def attend(g, sizes, mask=None, *, zero_undefined=False, scale=1.0):
    """As exporters write it: heads are split off by Transposes."""
    batch, heads, queries, keys, depth, width = sizes
    q = g("Transpose", g.input(g.normal(batch, queries, heads, depth, scale=scale)), perm=[0, 2, 1, 3])
    k = g("Transpose", g.input((batch, keys, heads, depth)), perm=[0, 2, 3, 1])
    v = g("Transpose", g.input((batch, keys, heads, width)), perm=[0, 2, 1, 3])
    scores = g("Div", g("MatMul", q, k), depth**0.5)
    weights = g("Softmax", scores if mask is None else g("Add", scores, g.input(mask)))
    if zero_undefined:
        weights = g("Where", g("IsNaN", weights), 0.0, weights)
    return g("Transpose", g("MatMul", weights, v), perm=[0, 2, 1, 3])


SIZES = [
    (1, 1, 1, 1, 1, 1),
    (2, 3, 5, 7, 9, 11),
    (2, 2, 1, 131, 64, 64),
    (1, 2, 3, 70, 20, 128),
    (1, 3, 17, 33, 32, 32),
    (2, 2, 101, 65, 16, 70),
    (1, 1, 200, 801, 8, 24),
    (0, 2, 3, 4, 5, 6),
    (1, 2, 3, 0, 5, 6),
]


@pytest.mark.parametrize("sizes", SIZES)
def test_sizes_and_mask_shapes(sizes):
    batch, heads, queries, keys = sizes[:4]
    for shape in [
        None,
        (),
        (keys,),
        (batch, 1, 1, keys),
        (queries, 1),
        (queries, keys),
        (batch, heads, queries, keys),
    ]:
        g = Graph()
        g.check(attend(g, sizes, None if shape is None else g.normal(*shape)), steps=["FusedAttention"])


@pytest.mark.parametrize("zero_undefined", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 6, 40, 64, 64), (1, 2, 20, 900, 8, 8)])
def test_masked_and_undefined_rows(sizes, zero_undefined):
    g = Graph()
    mask = np.zeros(sizes[2:4], np.float32)
    mask[0], mask[1, :-1], mask[2], mask[3, -1], mask[4, 0], mask[5, 1:] = (
        -np.inf,
        -np.inf,
        -3.4e38,
        np.nan,
        np.inf,
        -np.inf,
    )
    g.check(attend(g, sizes, mask, zero_undefined=zero_undefined), steps=["FusedAttention"])


def test_large_scores_whose_peak_comes_late():
    g = Graph()
    ramp = np.linspace(-300, 300, 1000, dtype=np.float32)
    g.check(attend(g, (1, 1, 12, 1000, 4, 4), ramp, scale=5), steps=["FusedAttention"], tolerance=1e-4)


@pytest.mark.parametrize("queries", [1, 2, 30])
def test_repeated_heads_are_read_once(queries):
    g = Graph()

    def repeated():
        x = g("Unsqueeze", g.input((2, 2, 19, 64)), [2])
        return g("Reshape", g("Expand", x, [2, 2, 3, 19, 64]), [2, 6, 19, 64])

    scores = g(
        "MatMul", g("Mul", g.input((2, 6, queries, 64)), 0.125), g("Transpose", repeated(), perm=[0, 1, 3, 2])
    )
    g.check(g("MatMul", g("Softmax", scores), repeated()), steps=["FusedAttention"])


@pytest.mark.parametrize(
    "shapes",
    [((5, 4), (4, 7), (7, 3)), ((3, 9, 4), (1, 4, 7), (3, 7, 2)), ((1, 2, 9, 4), (3, 1, 4, 7), (1, 1, 7, 2))],
)
def test_lower_ranks_and_broadcast_batches(shapes):
    g = Graph()
    q, k, v = map(g.input, shapes)
    g.check(g("MatMul", g("Softmax", g("MatMul", q, k)), v), steps=["FusedAttention"])


@pytest.mark.parametrize("masks", [2, 3])
@pytest.mark.parametrize("scores_first", [False, True])
def test_a_position_bias_and_a_padding_mask(masks, scores_first):
    g = Graph()
    q, k, v = g.input((2, 3, 5, 8)), g.input((2, 3, 8, 7)), g.input((2, 3, 7, 4))
    padding = np.where(np.arange(7) < [[[[4]]], [[[0]]]], 0, -3.4e38).astype(np.float32)
    logits = g("Div", g("MatMul", q, k), 3.0)
    for mask in [g.input((3, 5, 7)), g.input(padding), g.input((5, 1))][:masks]:
        logits = g("Add", logits, mask) if scores_first else g("Add", mask, logits)
    assert ("FusedAttention" in g.check(g("MatMul", g("Softmax", logits), v))) == (masks == 2)
