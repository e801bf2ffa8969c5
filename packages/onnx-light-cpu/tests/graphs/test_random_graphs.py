"""However a random graph runs, each element of its results stays within its own error bound.

RANDOM_GRAPHS=10000 runs more graphs, and FIRST_SEED=10000 others.
"""

import collections

import numpy as np
import pytest
from error_bounds import assert_within, evaluate
from graph_builder import Graph
from random_networks import Network, seeds

SETTINGS = [{}, {"optimize": False}, {"libraries": ["onnx_light"]}]


@pytest.mark.parametrize("seed", seeds())
def test_every_setting_stays_within_the_bounds(seed):
    network = Network(seed)
    g, outputs = network.g, network.build()
    wanted, feeds = evaluate(g), {name: array.copy() for name, array in g.feeds.items()}
    for settings in SETTINGS:
        results = g.session(*outputs, threads=1 + seed % 2, **settings).run(None, feeds)
        for name, got in zip(outputs, results, strict=True):
            context = f"{name} on {network.data} data, with {settings}"
            assert_within(got, wanted[name], context)
            assert name not in network.zeros or np.all((got == 0) | np.isnan(got)), context
    np.testing.assert_equal(feeds, g.feeds)


@pytest.mark.parametrize("seed", seeds()[::4])
def test_a_plan_from_the_cache_gives_the_same_bits(seed, tmp_path):
    network = Network(seed)
    g, outputs = network.g, network.build()
    cached = g.session(*outputs, plan_cache=tmp_path)
    assert cached.engine.cache.status.startswith("stored")
    np.testing.assert_equal(cached.run(None, g.feeds), g.session(*outputs).run(None, g.feeds))


def test_the_formulas_without_slips_are_fused():
    seen = collections.Counter()
    for seed in range(60):
        network = Network(seed, slips=0, data="ordinary", dtype=np.float32)
        seen.update(step.op_type for step in network.g.session(*network.build()).explain())
    assert not {"Erf", "Softmax", "ReduceMean", "Conv", "BatchNormalization", "Pad", "Shape"} & set(seen)
    fused = {"Linear", "FusedAttention", "Rotate", "ChannelsLastConv", "QuantizedLinear", "Elementwise"}
    assert fused | {"LayerNormalization", "RMSNormalization", "Gelu"} <= set(seen)


@pytest.mark.parametrize("data", ["ordinary", "whole numbers", "outliers"])
def test_most_bounds_are_tight(data):
    shares = []
    for seed in range(30):
        network = Network(seed, data=data, dtype=np.float32)
        name = network.build()[0]
        value, error, _ = evaluate(network.g)[name]
        shares.append(np.mean((error == 0) | (error < 1e-3 * np.abs(value))))
    assert np.mean(shares) > 0.6


def test_the_bounds_tell_rounding_from_faults():
    g = Graph()
    x = np.array([[7, 7, 7], [0.1, 0.2, 0.3], [1e12, 1, 1], [np.nan, 0, 0]], np.float32)
    name = g("Div", g("MatMul", g.input(x), np.ones((3, 1), np.float32)), 7.0)
    wanted, right = evaluate(g)[name], x.sum(1, keepdims=True) / np.float32(7)
    assert_within(right, wanted)
    assert_within(right * np.float32([[1], [1 + 2e-7], [1 + 2e-7], [1]]), wanted)
    for row, wrong in (0, np.nextafter(np.float32(3), 0)), (1, 0.0858), (2, np.inf), (3, 0):
        got = right.copy()
        got[row] = wrong
        with pytest.raises(AssertionError, match="1 of 4"):
            assert_within(got, wanted)
