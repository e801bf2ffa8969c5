"""Spelled-out activations, and chains."""

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph
from onnx import TensorProto


def test_factors_of_a_swish_that_overflow_together():
    g = Graph()
    x = g.input(np.array([0, 1, -1], np.float32))
    g.check(g("Mul", x, g("Sigmoid", g("Mul", g("Mul", x, 1e30), 1e30))))


@pytest.mark.parametrize("opset", [10, 21])
def test_special_values_through_activations(opset):
    g = Graph(opset=opset)
    x = g.input(SPECIAL)
    half = g("Mul", x, 0.5)
    outputs = [
        g("Mul", x, g("Sigmoid", x)),
        g("Mul", x, g("HardSigmoid", x, alpha=1 / 6)),
        g("Mul", half, g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)),
        g("Neg", g("Clip", x)),
        g("Neg", g("Clip", x, 1.0, -1.0) if opset > 10 else g("Clip", x, min=1.0, max=-1.0)),
    ]
    expected = g.session(*outputs, optimize=False).run(None, g.feeds)
    for got, wanted in zip(g.session(*outputs).run(None, g.feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)


def test_a_chain_holds_comparisons_selections_and_casts():
    g = Graph()
    x, keep = g.input(np.resize(SPECIAL, (3, 13))), g.input(np.arange(39).reshape(3, 13) % 3)
    chosen = g("And", g("Not", g("Less", x, 0.5)), g("Cast", keep, to=TensorProto.BOOL))
    y = g("Cast", g("Where", chosen, g("Mul", x, 0.1), -np.inf), to=TensorProto.FLOAT16)
    g.check(y, steps=["Elementwise"], tolerance=0)


def test_integers_are_not_compared_as_floats():
    g = Graph()
    a, b = g.input(np.array([2**24 + 1, 5])), g.input(np.array([2**24, 5]))
    g.check(g("Not", g("Equal", a, b)), expected=[np.array([True, False])])


def test_mish_is_native_and_joins_convolutions_and_chains():
    g = Graph()
    x = g.input((1, 8, 6, 6))
    g.check(g("Mish", x), steps=["Mish"])
    pooled = g("MaxPool", g("Mish", g("Conv", x, g.normal(8, 8, 1, 1))), kernel_shape=[2, 2])
    y = g("Conv", g("Mish", g("Neg", pooled)), g.normal(8, 8, 1, 1))
    steps = ["ChannelsLastConv", "ChannelsLastMaxPool", "Elementwise", "ChannelsLastConv"]
    g.check(y, steps=["Transpose", *steps, "Transpose"])
