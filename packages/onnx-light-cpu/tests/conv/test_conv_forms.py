"""Volumes, transposed convolutions of every kind, few filters, and the activations that epilogues take in."""

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph


def between_transposes(*steps):
    return ["Transpose", *steps, "Transpose"]


@pytest.mark.parametrize(
    ("channels", "filters", "group"), [(1, 16, 1), (18, 5, 1), (8, 8, 8), (8, 8, 2), (6, 9, 3)]
)
@pytest.mark.parametrize(
    "window", [{"pads": [1, 0, 2, 0, 1, 1]}, {"strides": [2, 1, 3], "dilations": [1, 2, 1]}]
)
def test_volumes_stay_channels_last(channels, filters, group, window):
    g = Graph()
    weights = g.normal(filters, channels // group, 3, 2, 3)
    y = g(
        "Relu", g("Conv", g.input((2, channels, 7, 8, 13)), weights, g.normal(filters), group=group, **window)
    )
    y = g("AveragePool", y, kernel_shape=[2, 2, 3], pads=[1, 0, 1, 0, 1, 1], count_include_pad=1)
    y = g("MaxPool", y, kernel_shape=[2, 1, 2], strides=[2, 1, 1], ceil_mode=1)
    y = g("ConvTranspose", y, g.normal(filters, channels // group, 2, 3, 2), group=group, **window)
    names = ("Conv", "AveragePool", "MaxPool", "ConvTranspose")
    g.check(y, steps=between_transposes(*(f"ChannelsLast{name}" for name in names)))


@pytest.mark.parametrize(("channels", "filters", "group"), [(24, 1, 1), (5, 19, 1), (19, 19, 19), (6, 4, 2)])
@pytest.mark.parametrize(
    ("kernel", "window"),
    [
        ((2, 2), {"strides": [2, 2]}),
        ((3, 4), {"strides": [1, 4], "pads": [1, 0, 0, 0]}),
        ((4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 0]}),
        ((1, 2), {"strides": [3, 3]}),
        ((3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((3, 4), {"strides": [2, 2], "output_shape": [10, 39]}),
    ],
)
@pytest.mark.parametrize("infinite", [False, True])
def test_transposed(channels, filters, group, kernel, window, infinite):
    g = Graph()
    weights = g.normal(channels, filters // group, *kernel)
    if infinite:
        weights[0, 0, 0, 0] = np.inf
    y = g("ConvTranspose", g.input((2, channels, 5, 19)), weights, g.normal(filters), group=group, **window)
    g.check(g("PRelu", y, g.normal(filters, 1, 1)), steps=between_transposes("ChannelsLastConvTranspose"))


@pytest.mark.parametrize("filters", [1, 2, 3, 4, 7])
@pytest.mark.parametrize(("channels", "kernel"), [(1, (1, 40)), (8, (5, 5)), (33, (3, 3)), (700, (1, 3))])
def test_few_filters_keep_a_nan_to_its_windows(filters, channels, kernel):
    g = Graph()
    x = g.normal(1, channels, 6, 77)
    x[0, 0, 0, 45] = np.nan
    y = g("Conv", g.input(x), g.normal(filters, channels, *kernel, scale=0.1), g.normal(filters))
    residual = g.input((1, filters, 7 - kernel[0], 78 - kernel[1]))
    g.check(g("Sigmoid", g("Add", y, residual)))


@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "group"),
    [(32, 37, 3, 1), (5, 40, 1, 1), (9, 2, 3, 1), (19, 19, 3, 19), (6, 42, 2, 2)],
)
def test_prelu_joins_every_method(channels, filters, kernel, group):
    g = Graph()
    weights = g.normal(filters, channels // group, kernel, kernel)
    y = g("Conv", g.input((2, channels, 18, 21)), weights, g.normal(filters), group=group)
    g.check(g("PRelu", y, g.normal(filters, 1, 1)), steps=between_transposes("ChannelsLastConv"))


def test_prelu_between_an_expansion_and_a_depthwise_convolution_stays():
    g = Graph()
    y = g("PRelu", g("Conv", g.input((1, 8, 64, 64)), g.normal(48, 8, 1, 1)), g.normal(48, 1, 1))
    g.check(g("PRelu", g("Conv", y, g.normal(48, 1, 3, 3), group=48), g.normal(48, 1, 1)))


def divided_hard_swish(g, x, high=6.0):
    return g("Div", g("Mul", x, g("Clip", g("Add", x, 3.0), 0.0, high)), 6.0)


def test_the_hard_swish_of_paddle_joins_the_convolution():
    g = Graph()
    y = divided_hard_swish(g, g("Conv", g.input((1, 8, 9, 9)), g.normal(20, 8, 1, 1)))
    y = g("Add", g("Mul", np.float32([1.5]), y), np.float32([-0.25]))
    g.check(y, steps=between_transposes("ChannelsLastConv"))


@pytest.mark.parametrize("high", [6.0, 5.0])
def test_that_hard_swish_gives_the_same_bits(high):
    g = Graph()
    x = g.input(np.concatenate([SPECIAL, np.arange(-16, 16, dtype=np.float32) / 4]))
    steps = g.check(divided_hard_swish(g, x, high), tolerance=0)
    assert ("AffineHardSwish" in steps) == (high == 6)


@pytest.mark.parametrize("dims", [None, ["n", 8, "h", "w"]])
def test_tokens_and_images_need_no_transposes_between_them(dims):
    g = Graph()
    image = g("Conv", g.input((2, 8, 5, 6), dims), g.normal(16, 8, 1, 1))
    tokens = g("Transpose", g("Reshape", image, [0, 16, -1]), perm=[0, 2, 1])
    tokens = g("LayerNormalization", tokens, g.normal(16), g.normal(16))
    again = g("Reshape", g("Transpose", tokens, perm=[0, 2, 1]), g("Shape", image))
    assert g.check(g("Conv", again, g.normal(16, 1, 3, 3), group=16)).count("Transpose") == 2
