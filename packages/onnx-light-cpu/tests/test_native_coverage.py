"""Operators that have no native kernel of their own run as native steps all the same."""

import numpy as np
import pytest
from graph_builder import Graph

IMAGE, INTEGERS = (2, 4, 5, 6), np.arange(-6, 6).reshape(3, 4)
EXPANDED = [
    ("BatchNormalization", [IMAGE, (4,), (4,), (4,), np.ones(4, np.float32)], {}),
    ("Clip", [INTEGERS, np.array(-2), np.array(3)], {}),
    ("GeGLU", [IMAGE, IMAGE], {"approximate": "tanh"}),
    ("GlobalLpPool", [IMAGE], {}),
    ("GlobalMaxPool", [IMAGE], {}),
    ("Hardmax", [IMAGE], {"axis": 1}),
    ("LpNormalization", [np.float32([[0, 0], [3e30, 4e30], [3e-30, 4e-30]])], {}),
    ("LpNormalization", [IMAGE], {"p": 1, "axis": 1}),
    ("Max", [INTEGERS, INTEGERS[::-1].copy(), INTEGERS[:1]], {}),
    ("Mean", [IMAGE, IMAGE, (6,)], {}),
    ("MeanVarianceNormalization", [IMAGE], {}),
    ("SwiGLU", [IMAGE, IMAGE], {"alpha": 1.5}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), EXPANDED, ids=[case[0] for case in EXPANDED])
def test_it_expands_into_native_steps(op_type, inputs, attributes):
    g = Graph(opset=29)
    y = g(op_type, *map(g.input, inputs), **attributes)
    g.check(y)
    assert all(step.native for step in g.session(y).explain())
