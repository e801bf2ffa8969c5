"""Spelled-out normalisations, and BatchNormalization."""

import numpy as np
import pytest
from graph_builder import Graph


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (1, 1)])
@pytest.mark.parametrize("centred", [False, True])
def test_normalization_of_next_to_nothing(shape, centred):
    g = Graph()
    x = g.input(shape)
    x = g("Sub", x, g("ReduceMean", x, [-1])) if centred else x
    g.check(g("Div", x, g("Sqrt", g("Add", g("ReduceMean", g("Mul", x, x), [-1]), 1e-5))))


@pytest.mark.parametrize("centred", [False, True])
def test_a_whole_deviation_divides_exactly(centred):
    g = Graph()
    signs = np.resize(np.float32([1, -1]), (99, 6))
    x = g.input(signs * np.arange(1, 100, dtype=np.float32)[:, None])
    x = g("Sub", x, g("ReduceMean", x, [-1])) if centred else x
    y = g("Div", x, g("Sqrt", g("Add", g("ReduceMean", g("Mul", x, x), [-1]), 1e-12)))
    g.check(y, steps=["LayerNormalization" if centred else "RMSNormalization"], expected=[signs], tolerance=0)


def test_batch_normalization_of_the_mean_is_the_bias():
    g = Graph()
    scale, bias, mean = g.normal(3, 50)
    y = g("BatchNormalization", g.input(mean[None]), scale, bias, mean, np.abs(g.normal(50)))
    g.check(y, steps=["Elementwise"], expected=[bias[None]], tolerance=0)
