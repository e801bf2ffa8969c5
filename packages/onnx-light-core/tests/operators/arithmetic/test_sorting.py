"""Ties and NaN in the operators that order values."""

import numpy as np
from formulas import F
from model_builder import f32, i64
from operator_helpers import call


def test_ties_go_to_the_specified_index(check):
    x = np.zeros((2, 75), F)
    x[0, [5, 18, 74]] = x[1, [17, 32, 33]] = 4
    body = """first = ArgMax <axis = 1, keepdims = 0> (x)  n = Neg (x)  values, top = TopK (x, k)
        last = ArgMin <axis = 1, keepdims = 0, select_last_index = 1> (n)"""
    check(
        body,
        {"x": x},
        {"k": i64(4)},
        first=i64(5, 17),
        last=i64(74, 33),
        top=i64([5, 18, 74, 0], [17, 32, 33, 0]),
    )


def test_top_k_counts_nan_as_largest():
    x = f32(1, np.nan, -np.inf, np.inf, -0.0, 0.0)
    assert call("TopK", x, i64(6), outputs=2).run()[1].tolist() == [1, 3, 0, 4, 5, 2]
    assert call("TopK", x, i64(6), largest=0, outputs=2).run()[1].tolist() == [2, 4, 5, 0, 3, 1]
