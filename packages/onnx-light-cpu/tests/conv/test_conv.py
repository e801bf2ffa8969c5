"""Convolutions by the direct method, and what fuses with them."""

import random

import numpy as np
import pytest
from graph_builder import Graph
from windows import window


@pytest.mark.parametrize("seed", range(150))
def test_convolution(seed):
    g, pick = Graph(seed=seed), random.Random(seed)
    kernel, sizes, attributes = window(pick, pick.choice([1, 2, 2]))
    groups, channels, filters = pick.choice(
        [(1, 1, 1), (1, 3, 17), (1, 20, 70), (1, 130, 5), (2, 5, 9), (3, 1, 2), (7, 1, 1), (37, 1, 1)]
    )
    x = g.input((pick.choice([0, 1, 1, 2, 3]), groups * channels, *sizes))
    weights, bias = (
        g.normal(groups * filters, channels, *kernel),
        pick.choice([None, g.normal(groups * filters)]),
    )
    y = g("Conv", x, g.input(weights) if seed % 5 == 0 else weights, bias, group=groups, **attributes)
    g.check(y, optimize=False, steps=["Conv"])
    assert "ChannelsLastConv" in g.check(y)


@pytest.mark.parametrize("across", [3, 5, 6, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("channels", [3, 115])
def test_depthwise_rows_of_every_length(across, stride, channels):
    for width in range(across, across + 14 * stride, stride):
        g = Graph()
        x, weights = g.input((1, channels, 4, width)), g.normal(channels, 1, 3, across)
        y = g("Conv", x, weights, g.normal(channels), group=channels, strides=[1, stride], pads=[1, 2, 1, 1])
        g.check(y, steps=["Transpose", "ChannelsLastConv", "Transpose"])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16])
@pytest.mark.parametrize("shape", [(1, 3, 1, 7), (2, 3, 9, 15), (1, 3, 130, 131), (2, 2, 8, 9)])
def test_colour_planes_become_pixels(dtype, shape):
    g = Graph()
    planes = g.random.integers(0, 256, shape).astype(dtype)
    y = g("Transpose", g.input(planes), perm=[0, 2, 3, 1])
    g.check(y, expected=[planes.transpose(0, 2, 3, 1)], tolerance=0)


@pytest.mark.parametrize("width", [2, 4, 8, 16])
@pytest.mark.parametrize("seed", range(16))
def test_narrow_groups(width, seed):
    g, pick = Graph(seed=seed), random.Random(seed)
    kernel, sizes, attributes = window(pick, pick.choice([1, 2, 2]))
    groups = pick.choice([2, 3, 13, 40])
    x = g.normal(pick.choice([1, 2]), groups * width, *sizes[:-1], sizes[-1] + pick.choice([0, 90]))
    x[0, width].flat[0] = np.nan  # it must stay in its group
    weights, bias = g.normal(groups * width, width, *kernel), pick.choice([None, g.normal(groups * width)])
    y = g(
        "Conv", g.input(x), g.input(weights) if seed % 5 == 0 else weights, bias, group=groups, **attributes
    )
    g.check(y, optimize=False, steps=["Conv"])
    g.check(g("Relu", g("Add", y, g("Conv", "x0", -2 * weights, group=groups, **attributes))))


@pytest.mark.parametrize("seed", range(80))
def test_transposed_convolution(seed):
    g, pick = Graph(seed=seed), random.Random(seed)
    kernel, sizes, attributes = window(pick, pick.choice([1, 2]), pads_below_kernel=True)
    attributes.pop("auto_pad", None)
    attributes["output_padding"] = [pick.randrange(stride) for stride in attributes["strides"]]
    channels, filters = pick.choice([(1, 1), (3, 17), (20, 70)])
    x = g.input((pick.choice([1, 2]), channels, *sizes))
    y = g("ConvTranspose", x, g.normal(channels, filters, *kernel), g.normal(filters), **attributes)
    g.check(y, optimize=False, steps=["ConvTranspose"])
    assert "ChannelsLastConvTranspose" in g.check(g("Tanh", y))


def test_a_network_is_transposed_once_at_each_end():
    g = Graph()
    x = g(
        "Conv",
        g("Pad", g.input((2, 3, 18, 18), ["n", 3, 18, 18]), [0, 0, 1, 1, 0, 0, 1, 1]),
        g.normal(8, 3, 3, 3),
    )
    x = g("BatchNormalization", x, g.normal(8), g.normal(8), g.normal(8), np.abs(g.normal(8)) + 0.1)
    x = g("MaxPool", g("Clip", x, 0.0, 6.0), kernel_shape=[2, 2], strides=[2, 2])
    y = g("Conv", x, g.normal(8, 1, 3, 3), group=8, pads=[1] * 4)
    y = g("Add", g("Mul", y, g("Sigmoid", g("ReduceMean", y, [2, 3]))), x)
    first, second = g("Split", y, axis=1, num_outputs=2, outputs=2)
    y = g("Conv", g("Concat", second, g("Slice", x, [1], [4], [1]), first, axis=1), g.normal(5, 11, 1, 1))
    steps = g.check(y)
    assert steps.count("Transpose") == 2
    assert not {"Pad", "BatchNormalization", "Clip", "Conv"} & set(steps)


def test_an_activation_before_a_padded_convolution_rides_on_its_copy():
    g = Graph()
    x = g("Conv", g.input((1, 4, 50)), g.normal(6, 4, 1))
    y = g("Add", g("Conv", g("LeakyRelu", x, alpha=0.1), g.normal(6, 6, 5), pads=[4, 4], dilations=[2]), x)
    g.check(y, steps=["Transpose", "ChannelsLastConv", "ChannelsLastConv", "Transpose"])


@pytest.mark.parametrize("seed", range(40))
def test_a_depthwise_convolution_takes_in_the_expansion_before_it(seed):
    g, pick = Graph(seed=seed), random.Random(seed)
    kernel, sizes, attributes = window(pick, 2)
    narrow, wide, stride = pick.choice([1, 5]), pick.choice([2, 19, 48]), pick.choice([1, 1, 2])
    first_kernel, dilation = pick.choice([1, 1, 3]), pick.choice([1, 1, 2])
    pads = [first_kernel // 2 * dilation] * 4
    x = g.input((pick.choice([1, 3]), narrow, *(size * stride for size in sizes)), ["n", narrow, "h", "w"])
    first_weights = g.normal(wide, narrow, first_kernel, first_kernel)
    x = g("Conv", x, first_weights, g.normal(wide), strides=[stride] * 2, dilations=[dilation] * 2, pads=pads)
    y = g(
        "Conv", g("Clip", x, 0.0, 6.0), g.normal(wide, 1, *kernel), g.normal(wide), group=wide, **attributes
    )
    assert "ChannelsLastExpandedConv" in g.check(g("HardSwish", y))


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)])
@pytest.mark.parametrize(
    ("size", "threads", "activation"), [(5, 1, "Relu"), (14, 2, "Sigmoid"), (101, 5, "Relu")]
)
def test_a_mobile_block(kernel, stride, size, threads, activation):
    g = Graph()
    x = g(activation, g("Conv", g.input((2, 8, size, size)), g.normal(72, 8, 1, 1), g.normal(72)))
    y = g("Conv", x, g.normal(72, 1, kernel, kernel), group=72, strides=[stride] * 2, pads=[kernel // 2] * 4)
    assert "ChannelsLastExpandedConv" in g.check(g(activation, y), threads=threads, term_size=3 * kernel)


@pytest.mark.parametrize("width", [1, 4, 24])
def test_padding_times_an_infinite_weight_is_nan(width):
    g = Graph()
    weights = g.normal(24, width, 3, 3)
    weights[5, 0, 0, 0] = np.inf
    y = g("Conv", g.input((1, 24, 12, 12)), weights, group=24 // width, pads=[1] * 4)
    g.check(y)
    g.check(y, optimize=False, steps=["Conv"])
    assert np.isnan(g.session(y).run(None, g.feeds)[0]).sum() == 12 + 11


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("filters", [3, 70])
def test_a_transposed_convolution_has_no_padding_for_an_infinite_weight_to_meet(stride, filters):
    g = Graph()
    weights = g.normal(5, filters, 3, 3)
    weights[1, 2, 0, 0], weights[0, 1, 2, 1] = np.inf, np.nan
    y = g("ConvTranspose", g.input((2, 5, 4, 6)), weights, g.normal(filters), strides=[stride] * 2)
    g.check(y, optimize=False, steps=["ConvTranspose"])
    assert "ChannelsLastConvTranspose" in g.check(g("Relu", y))


@pytest.mark.parametrize("group", [1, 11])
def test_a_very_long_filter_does_not_drift(group):
    g, taps = Graph(), 120_001
    x, weights = np.full((1, 11, taps + 6), 0.1, np.float32), np.ones((11, 11 // group, taps), np.float32)
    y = g("Conv", g.input(x), weights, np.full(11, 1000, np.float32), group=group)
    expected = 1000 + float(x.flat[0]) * taps * 11 / group
    np.testing.assert_allclose(g.session(y).run(None, g.feeds)[0], expected, rtol=1e-5)
