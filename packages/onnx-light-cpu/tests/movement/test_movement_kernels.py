"""Transpose and Gather."""

import itertools

import numpy as np
import pytest
from graph_builder import Graph

import onnx_light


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
