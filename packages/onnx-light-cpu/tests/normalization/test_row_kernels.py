"""Softmax, normalisation, Transpose and Gather."""

import itertools

import numpy as np
import pytest
from graph_builder import Graph

import onnx_light

LENGTHS = [1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 65, 130, 5000]


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(op_type, axis, opset):
    for shape in [*((3, 2, n) for n in LENGTHS), (2, 300, 70), (0, 3, 4), (2, 3, 0)]:
        g = Graph(opset)
        g.check(
            g(op_type, g.input(g.normal(*shape, scale=5)), axis=axis),
            steps=[op_type],
            tolerance=1e-6,
            optimize=False,
        )


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("length", [3, 19, 70])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_special_rows(op_type, length, axis):
    g = Graph()
    x = g.normal(7, length)
    x[0], x[1, -1], x[2, -1], x[3, 0], x[4], x[5] = -np.inf, np.nan, np.inf, -np.inf, x[4] * 1e4, -3e38
    g.check(g(op_type, g.input(x if axis else x.T.copy()), axis=axis), steps=[op_type], tolerance=1e-6)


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


@pytest.mark.parametrize("shape", [(3, 5), (67, 131), (2, 17, 33), (2, 3, 70, 9), (1, 19, 1, 600), (4, 0, 3)])
def test_transpose(shape):
    for order in list(itertools.permutations(range(len(shape))))[1:]:
        g = Graph()
        x = g.normal(*shape)
        g.check(
            g("Transpose", g.input(x), perm=order),
            steps=["Transpose"],
            expected=[x.transpose(order)],
            tolerance=0,
        )


@pytest.mark.parametrize(
    "indices", [np.array(-1), np.zeros((0, 2), np.int64), np.arange(-50, 50).reshape(4, 25)]
)
def test_gather(indices):
    g = Graph()
    table = g.normal(50, 333)
    g.check(g("Gather", table, g.input(indices)), steps=["Gather"], expected=[table[indices]], tolerance=0)


@pytest.mark.parametrize("index", [5, -6, 2**62])
def test_gather_checks_its_indices(index):
    g = Graph()
    session = g.session(g("Gather", g.normal(5, 3), g.input(np.array([0, index]))))
    with pytest.raises(onnx_light.OnnxLightError, match=f"index {index} is out of range"):
        session.run(None, g.feeds)
