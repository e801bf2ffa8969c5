"""A Gemm between two Reshapes."""

import numpy as np
import pytest
from graph_builder import Graph


def flattened_product(g, x, sizes, transposed=0, bias=(6,), **attributes):
    rows = g("Reshape", x, [-1, 6])
    y = g("Gemm", rows, g.normal(6, 6), bias and g.normal(*bias), transB=transposed, **attributes)
    return g("Reshape", y, g("Concat", g("Gather", g("Shape", x), sizes), [6], axis=0))


@pytest.mark.parametrize("transposed, bias", [(0, (6,)), (1, (6,)), (0, None)])
def test_a_flattened_product_takes_in_its_residual_and_activation(transposed, bias):
    g = Graph()
    x = g.input((2, 3, 6), ["batch", "time", 6])
    g.check(g("Relu", g("Add", flattened_product(g, x, [0, 1], transposed, bias), x)), steps=["Linear"])


@pytest.mark.parametrize(
    "sizes, options",
    [([1, 0], {}), ([0, 1], {"bias": (6, 1)}), ([0, 1], {"alpha": 2.0}), ([0, 1], {"beta": 2.0})],
)
def test_near_misses_of_a_flattened_product(sizes, options):
    g = Graph()
    g.check(flattened_product(g, g.input((2, 3, 6), ["batch", "time", 6]), sizes, **options))


def test_a_flattened_product_of_nothing_has_the_shape_that_its_reshape_gives():
    g = Graph()
    y = flattened_product(g, g.input((0, 0, 6), ["batch", "time", 6]), [0, 1])
    g.check(y, expected=[np.zeros((0, 6, 6), np.float32)])
