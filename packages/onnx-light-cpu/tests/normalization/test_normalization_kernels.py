"""Layer, RMS and instance normalization."""

import numpy as np
import pytest
from graph_builder import Graph

LENGTHS = [1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 65, 130, 5000]


@pytest.mark.parametrize("length", LENGTHS)
def test_layer_normalization(length):
    g = Graph(23)
    x = g.normal(2, 5, length)
    x[0, 1, -1], x[0, 2, 0] = np.nan, np.inf
    x, scale, bias = g.input(x), g.normal(length), g.normal(length)
    g.check(g("LayerNormalization", x, scale, bias), steps=["LayerNormalization"])
    g.check(g("RMSNormalization", x, scale), steps=["RMSNormalization"])
    g.check(
        *g("LayerNormalization", g.input((4, 3, length)), g.normal(3, length), axis=1, outputs=3),
        steps=["LayerNormalization"],
    )
    g.check(g("InstanceNormalization", x, g.normal(5), g.normal(5)), steps=["InstanceNormalization"])


def test_layer_normalization_keeps_its_digits_beside_a_large_mean_or_an_outlier():
    g = Graph()
    x = np.stack([g.normal(4096) + 1000, g.normal(4096)])
    x[1, 0] = 3000
    wide = x.astype(np.float64)
    wanted = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    (got,) = g.session(g("LayerNormalization", g.input(x), np.ones(4096, np.float32))).run(None, g.feeds)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=4e-5)  # half the spacing of floats near 1000


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization"])
def test_a_residual_joins_its_normalization(op_type):
    g = Graph(23)
    total = g("Add", g.input((2, 9, 37)), g.input((2, 9, 37)))
    y = g(op_type, total, g.normal(37))
    fused = (
        "SkipLayerNormalization" if op_type == "LayerNormalization" else "SkipSimplifiedLayerNormalization"
    )
    g.check(y, steps=[fused])
    g.check(y, total, steps=[fused])


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization", "InstanceNormalization"])
def test_exact_results_are_exact(op_type):
    signs = np.resize(np.float32([1, -1]), (200, 1, 98))
    x = signs * np.arange(1, 201, dtype=np.float32).reshape(-1, 1, 1)
    ones = np.ones(1 if op_type == "InstanceNormalization" else 98, np.float32)
    operands = [ones] if op_type == "RMSNormalization" else [ones, 0 * ones]
    g = Graph(23)
    g.check(g(op_type, g.input(x), *operands, epsilon=0.0), steps=[op_type], expected=[signs], tolerance=0)


def test_the_mean_is_exact_and_is_infinite_wherever_the_infinity_stands():
    x = np.zeros((3, 49), np.float32)
    x[0, :2], x[1, 0], x[2, 5] = (1, -1), np.inf, np.inf
    g = Graph()
    outputs = g("LayerNormalization", g.input(x), np.ones(49, np.float32), outputs=2)
    _, mean = g.session(*outputs).run(None, g.feeds)
    assert mean.ravel().tolist() == [0, np.inf, np.inf]


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_empty_tensors(op_type, shape):
    g = Graph(23)
    session = g.session(g(op_type, g.input(shape, ["rows", "length"]), g.input(shape[1:], ["length"])))
    assert session.run(None, g.feeds)[0].shape == shape
