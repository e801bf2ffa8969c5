"""Softmax and LogSoftmax."""

import numpy as np
import pytest
from graph_builder import Graph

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
