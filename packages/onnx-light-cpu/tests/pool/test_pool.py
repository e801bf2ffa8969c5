import random

import numpy as np
import pytest
from graph_builder import Graph
from windows import window


@pytest.mark.parametrize("seed", range(120))
def test_pool(seed):
    g, pick = Graph(seed=seed), random.Random(seed)
    kernel, sizes, attributes = window(pick, pick.choice([1, 2, 2]), pads_below_kernel=True)
    op_type = pick.choice(["MaxPool", "AveragePool"])
    if "pads" in attributes:
        attributes["ceil_mode"] = pick.randrange(2)
    if op_type == "AveragePool":
        attributes["count_include_pad"] = pick.randrange(2)
    x = g.normal(pick.choice([1, 2]), pick.choice([1, 3, 16, 37]), *sizes)
    x.flat[:: max(x.size // 3, 1)] = pick.choice([np.nan, np.inf, -np.inf, 0])
    g.check(g(op_type, g.input(x), kernel_shape=kernel, **attributes), steps=[op_type])


@pytest.mark.parametrize("shape", [(2, 5, 1, 1), (1, 300, 7, 7), (3, 9, 70, 33), (2, 4, 5), (0, 3, 2, 2)])
def test_global_average(shape):
    g = Graph()
    x = g.input(shape)
    g.check(g("GlobalAveragePool", x), steps=["GlobalAveragePool"])
    y = g("GlobalAveragePool", g("Conv", x, g.normal(shape[1], shape[1], *[1] * len(shape[2:]))))
    assert "ChannelsLastGlobalAveragePool" in g.check(y)


@pytest.mark.parametrize("kernel", [(8, 8), (5, 13), (224, 224), (1, 300_000)])
def test_a_large_window_does_not_drift(kernel):
    g = Graph()
    x = np.full((1, 11, kernel[0], kernel[1] + 6), 0.7, np.float32)
    y = g("AveragePool", g.input(x), kernel_shape=kernel)
    np.testing.assert_allclose(g.session(y).run(None, g.feeds)[0], x[..., :1, :7], rtol=1e-6)


@pytest.mark.parametrize("kernel", [(1, 41), (5, 5), (7, 7), (11, 11)])
def test_the_average_of_equal_whole_numbers_is_that_number(kernel):
    g = Graph()
    levels = np.arange(256, dtype=np.float32).reshape(1, -1, 1, 1)
    x = g.input(levels * np.ones(kernel, np.float32))
    means = g("AveragePool", x, kernel_shape=kernel), g("GlobalAveragePool", x)
    for mean in g.session(*means).run(None, g.feeds):
        np.testing.assert_array_equal(mean, levels)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("stride", "windows"), [(1, 0), (2, 1), (3, 1)])
def test_a_window_may_overhang_the_input(stride, windows, ceil_mode):
    g = Graph()
    x = g.normal(1, 3, 2, 1)
    attributes = {"kernel_shape": [3, 1], "strides": [stride, 1], "ceil_mode": ceil_mode}
    largest = g("MaxPool", g.input(x), **attributes)
    mean = g("AveragePool", "x0", count_include_pad=1, **attributes)
    expected = [whole[:, :, :windows] for whole in (x.max(2, keepdims=True), x.mean(2, keepdims=True))]
    g.check(largest, mean, expected=expected, steps=["MaxPool", "AveragePool"], optimize=False)
