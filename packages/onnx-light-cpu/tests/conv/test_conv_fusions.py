"""Convolutions at the edge of what their fusions and the channels-last layout take."""

import numpy as np
import pytest
from graph_builder import Graph


def conv(g, x, channels=4, **attributes):
    return g("Conv", x, g.normal(channels, channels, 1, 1), **attributes)


@pytest.mark.parametrize("group", [1, 2, 4])
def test_a_scale_after_a_grouped_transposed_convolution(group):
    g = Graph()
    y = g("ConvTranspose", g.input((1, 4, 3, 3)), g.normal(4, 4 // group, 2, 2), group=group)
    g.check(g("Mul", y, g.normal(4, 1, 1)))


def test_concat_of_opset_3_joins_channels_by_default():
    g = Graph(opset=3)
    y = conv(g, g.input((1, 4, 3, 3)))
    g.check(g("Concat", y, y))
    assert g.session(g("Concat", y, y)).run(None, g.feeds)[0].shape == (1, 8, 3, 3)


def test_unused_outputs_cost_no_steps():
    g = Graph()
    parts = g("Split", conv(g, g.input((1, 4, 3, 3))), axis=1, num_outputs=4, outputs=4)
    assert g.check(parts[1]).count("Transpose") == 2


def test_an_activation_on_both_sides_of_a_single_channel():
    g = Graph()
    y = g("Sigmoid", g("Relu", conv(g, g.input((1, 1, 6, 6), [1, 1, "h", "w"]), 1)))
    g.check(g("Conv", y, g.normal(1, 1, 5, 5), pads=[2] * 4, group=1))


def test_a_wide_kernel_without_kernel_shape_before_a_depthwise_convolution():
    g = Graph()
    y = g("Conv", g.input((1, 4, 8, 8), [1, 4, "h", "w"]), g.normal(16, 4, 3, 3))
    g.check(g("Conv", y, g.normal(16, 1, 3, 3), pads=[1] * 4, group=16))


def test_infinite_weights_meet_explicit_padding():
    g = Graph()
    weights = g.normal(2, 2, 2, 2)
    weights[0, 0, 0, 0] = np.inf
    for group, w in ((1, weights), (2, weights[:, :1].copy())):
        g.check(g("Conv", g("Pad", g.input((1, 2, 4, 4)), [0, 0, 1, 1] * 2), w, group=group))


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_batch_normalization_folds_into_trained_weights(op_type):
    g = Graph()
    y = g(op_type, g.input((1, 8, 5, 5)), g.normal(8, 8, 3, 3), g.normal(8))
    scale = g.normal(8)
    scale[0] = 0
    y = g("BatchNormalization", y, scale, g.normal(8), g.normal(8), np.abs(g.normal(8)))
    g.check(g("Relu", y), steps=["Transpose", f"ChannelsLast{op_type}", "Transpose"])


def test_a_weight_that_underflows_still_passes_infinity_on():
    g = Graph()
    x, weights = g.normal(1, 4, 2, 2), g.normal(4, 4, 1, 1)
    x[0, 0, 0, 0], weights[0, 0] = np.inf, 1e-37
    g.check(g("Mul", g("Conv", g.input(x), weights), 1e-10))


def test_an_infinite_depthwise_weight_meets_the_padding_after_an_expansion():
    g = Graph()
    weights = g.normal(4, 1, 3, 3)
    weights[0, 0, 0, 0] = np.inf
    y = conv(g, g.input((1, 4, 5, 5), [1, 4, "h", "w"]))
    assert "ChannelsLastExpandedConv" in g.check(g("Conv", y, weights, group=4, pads=[1] * 4))


def test_every_element_wise_operator_keeps_the_layout():
    g = Graph()
    y = g("Softsign", conv(g, g.input((1, 4, 3, 3))))
    y = g("Where", g("Less", y, g.normal(4, 1, 1)), y, g.normal(3))
    assert g.check(conv(g, y)).count("Transpose") == 2
