"""Normalizations with unusual scales and means."""

import numpy as np
import pytest
from formulas import F, standardized
from model_builder import normal
from operator_helpers import assert_same, call


@pytest.mark.parametrize(
    ("scale", "bias"), [((8, 1), (1,)), ((8,), (8, 1)), ((2, 1, 8), ()), ((8,), (8,))], ids=str
)
def test_normalization_with_a_scale_that_broadcasts(check, scale, bias):
    x, r, g, b = normal(2, 8, 8), normal(2, 8, 8, seed=1), normal(*scale), np.asarray(normal(*bias, seed=1))
    spelled = """m = ReduceMean <axes = [-1]> (x)  c = Sub (x, m)  s = Pow (c, two)
        v = ReduceMean <axes = [-1]> (s)
        e = Add (v, epsilon)  d = Sqrt (e)  n = Div (c, d)  t = Mul (n, g)  y = Add (t, b)"""
    constants = {"g": g, "b": b}
    check(
        spelled, {"x": x}, {**constants, "two": F(2), "epsilon": F(1e-5)}, opset=17, y=standardized(x) * g + b
    )
    residual = "s = Add (x, r)  n = LayerNormalization (s, g, b)  y = Sub (n, s)"
    check(residual, {"x": x, "r": r}, constants, y=standardized(x + r) * g + b - (x + r))


def test_layer_normalization_with_a_large_mean(check):
    x = np.stack([normal(96) + 3000, np.full(96, 4096, F), normal(96) - 1000])
    constants = {"g": np.ones(96, F)}
    check("y = LayerNormalization (x, g)", {"x": x}, constants, rtol=1e-3, atol=2e-3, y=standardized(x))


def test_group_normalization_18_scales_whole_groups():
    x, scale, bias = normal(2, 6, 3), normal(2), normal(2, seed=1)
    expected = call("GroupNormalization", x, scale.repeat(3), bias.repeat(3), num_groups=2).run(21)
    assert_same(call("GroupNormalization", x, scale, bias, num_groups=2).run(18), expected)
