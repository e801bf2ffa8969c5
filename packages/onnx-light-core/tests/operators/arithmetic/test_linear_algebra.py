"""Matrix products."""

import numpy as np
from formulas import INF, NAN
from model_builder import f32, normal


def test_empty_inner_dimension_and_zero_beta(check):
    feeds = {"a": normal(4, 0), "b": normal(0, 3), "x": normal(4, 2)}
    constants = {"c": normal(3), "w": normal(2, 3), "nan": f32(NAN, INF, 1)}
    body = "zeros = MatMul (a, b)  bias = Gemm <beta = -2.0> (a, b, c)  y = Gemm <beta = 0.0> (x, w, nan)"
    zeros = np.zeros((4, 3))
    check(body, feeds, constants, zeros=zeros, bias=zeros - 2 * constants["c"], y=feeds["x"] @ constants["w"])
