"""Group and instance normalization between convolutions."""

import numpy as np
import pytest
from graph_builder import Graph

CHANNELS_LAST = ["Transpose", "ChannelsLastConv", "ChannelsLastGroupNormalization", "Transpose"]


def spelled_group_norm(g, x, groups, channels, inner_scale=1):
    ones, zeros = np.full(groups, inner_scale, np.float32), np.zeros(groups, np.float32)
    y = g("Reshape", g("InstanceNormalization", g("Reshape", x, [0, groups, -1]), ones, zeros), g("Shape", x))
    return g("Add", g("Mul", y, g.normal(channels, 1, 1)), g.normal(channels, 1, 1))


@pytest.mark.parametrize(("groups", "channels"), [(1, 3), (4, 20), (32, 64)])
@pytest.mark.parametrize("size", [(1, 2), (41, 43)])
def test_group_normalization_as_torch_spells_it(groups, channels, size):
    g = Graph()
    x = g(
        "Conv",
        g.input((2, 4, *size), ["n", 4, "h", "w"]),
        g.normal(channels, 4, 1, 1),
        g.normal(channels) + 5,
    )
    y = spelled_group_norm(g, x, groups, channels)
    g.check(g("Mul", y, g("Sigmoid", y)), steps=CHANNELS_LAST)


def test_a_scale_for_each_group_is_not_lost():
    g = Graph()
    assert "InstanceNormalization" in g.check(
        spelled_group_norm(g, g.input((2, 8, 3, 5)), 2, 8, inner_scale=2)
    )


def test_instance_normalization_keeps_channels_and_images_apart():
    g = Graph()
    x = g.normal(2, 19, 9, 11)
    x[0, 3, 0, 0], x[1, 5], x[1, 6] = np.nan, 1e6 + 0.5, x[1, 6] + 1e4
    y = g("Conv", g.input(x), np.ones((19, 1, 1, 1), np.float32), group=19)
    bias = g.normal(19)
    y = g("InstanceNormalization", y, g.normal(19), bias)
    g.check(y, steps=CHANNELS_LAST)
    assert (g.session(y).run(None, g.feeds)[0][1, 5] == bias[5]).all()
