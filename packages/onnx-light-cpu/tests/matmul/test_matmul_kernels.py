import itertools

import numpy as np
import pytest
from graph_builder import Graph

import onnx_light


def assert_product(got, a, b):
    """The bound on a float32 dot product's error follows from the operands' magnitudes."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert got.dtype == np.float32
    assert got.shape == (a @ b).shape
    assert np.all(np.abs(got - a @ b) <= 2e-6 * (np.abs(a) @ np.abs(b)))


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("k", [0, 1, 3, 4, 37])
def test_every_tile_height_and_panel_width(k, constant):
    for n in [1, 3, 4, 5, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 130]:
        g = Graph()
        b = g.normal(k, n)
        session = g.session(g("MatMul", g.input((1, k), ["m", k]), b if constant else g.input(b)))
        assert [step.library for step in session.explain()] == ["onnx_light_cpu"]
        for m in [*range(15), 19, 25]:
            a = g.normal(m, k)
            assert_product(session.run(None, g.feeds | {"x0": a})[0], a, b)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    "sizes", [(1, 2001, 301), (7, 900, 500), (1003, 65, 21), (397, 1700, 70), (130, 130, 700)]
)
def test_blocks_and_threads(sizes, constant, threads):
    g, (m, k, n) = Graph(), sizes
    a, b = g.normal(m, k), g.normal(k, n)
    session = g.session(g("MatMul", g.input(a), b if constant else g.input(b)), threads=threads)
    (first,), (second,) = session.run(None, g.feeds), session.run(None, g.feeds)
    assert_product(first, a, b)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(
    "shapes",
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 7, 5), (3, 5, 19)),
        ((7, 5), (4, 5, 3)),
        ((3, 200, 90), (3, 90, 100)),
        ((0, 4, 5), (0, 5, 2)),
        ((2, 4, 0), (2, 0, 3)),
        ((2, 4, 5), (1, 1, 5, 3)),
    ],
)
def test_batches_and_vectors(shapes):
    g = Graph()
    (got,) = g.session(g("MatMul", *map(g.input, shapes))).run(None, g.feeds)
    assert_product(got, *g.feeds.values())


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("c_shape", [None, (), (19,), (13, 1), (1, 19), (13, 19)])
def test_gemm(c_shape, optimize):
    for flip_a, flip_b, constant, (alpha, beta) in itertools.product(
        (0, 1), (0, 1), (0, 1), [(1.0, 1.0), (0.5, -2.0)]
    ):
        g = Graph()
        b, c = g.normal(*(21, 19)[:: -1 if flip_b else 1]), None if c_shape is None else g.normal(*c_shape)
        operands = (b, c) if constant else (g.input(b), None if c is None else g.input(c))
        y = g(
            "Gemm",
            g.input((21, 13) if flip_a else (13, 21)),
            *operands,
            transA=flip_a,
            transB=flip_b,
            alpha=alpha,
            beta=beta,
        )
        assert g.check(y, optimize=optimize) in (["Gemm"], ["Linear"])


def test_nan_and_infinity_stay_in_their_rows_and_columns():
    g = Graph()
    a, b = g.normal(13, 21), g.normal(21, 35)
    a[2, 20], a[12, 0], b[3, 34], b[5, 7] = np.nan, np.inf, np.nan, -np.inf
    g.check(g("Relu", g("MatMul", g.input(a), b)), steps=["Linear"])


@pytest.mark.parametrize("activation", ["Relu", "Gelu", "Sigmoid", "HardSwish", "LeakyRelu"])
@pytest.mark.parametrize("sizes", [(1, 5, 3), (14, 40, 64), (31, 1000, 77)])
def test_scale_bias_residual_and_activation_are_one_step(sizes, activation):
    g, (m, k, n) = Graph(), sizes
    y = g("Add", g.normal(n), g("MatMul", g.input((2, m, k), ["b", m, k]), g.normal(k, n, scale=k**-0.5)))
    y = g("Add", g.input((2, m, n), ["b", m, n]), g("Div", g("Mul", y, g.normal(1, n)), 2.0))
    g.check(g(activation, y), steps=["Linear"])


def test_a_residual_that_is_also_the_input_is_not_overwritten():
    g = Graph()
    x = g("Tanh", g.input((200, 96)))
    g.check(g("Add", g("MatMul", x, g.normal(96, 96)), x), steps=["Tanh", "Linear"])


def test_projections_of_one_input_are_one_step():
    g = Graph()
    x = g.input((3, 11, 40))
    outputs = [g("Add", g("MatMul", x, g.normal(40, n)), g.normal(n)) for n in (70, 9)] + [
        g("MatMul", x, g.normal(40, 16))
    ]
    g.check(*outputs, steps=["Linear"])


def test_mismatched_sizes_are_an_error():
    g = Graph()
    session = g.session(g("MatMul", g.input((2, 3), ["m", "k"]), g.normal(4, 5)))
    with pytest.raises(onnx_light.OnnxLightError, match=r"cannot multiply \[2, 3\] by \[4, 5\]"):
        session.run(None, g.feeds)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4_000_000, 1), (7, 200_000, 19)])
def test_a_very_deep_product_does_not_drift(rows, depth, columns, constant):
    g = Graph()
    a, b = np.full((rows, depth), 0.7, np.float32), np.ones((depth, columns), np.float32)
    product = g("MatMul", g.input(a), b if constant else g.input(b))
    y = g("Sqrt", g("Add", product, np.full(columns, 5000, np.float32)))
    squared = g.session(y).run(None, g.feeds)[0].astype(np.float64) ** 2
    np.testing.assert_allclose(squared, float(a[0, 0]) * depth + 5000, rtol=1e-5)
