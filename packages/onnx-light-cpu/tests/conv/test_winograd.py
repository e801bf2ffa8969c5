"""Dense 3 x 3 convolutions: Winograd's method, and the guard that decides where it may run."""

import numpy as np
import pytest
from graph_builder import Graph
from numpy.lib.stride_tricks import sliding_window_view

# These take Winograd's method: in one block for all threads, and in blocks for each.
LARGE_3X3 = [
    (1, 16, 16, 9, 9),
    (1, 35, 21, 13, 18),
    (2, 200, 190, 14, 14),
    (3, 24, 40, 61, 50),
    (9, 190, 200, 16, 16),
]


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 3, 0]])
@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize("sizes", LARGE_3X3)
def test_three_by_three_with_its_epilogue(sizes, activation, pads):
    g, (batch, channels, filters, height, width) = Graph(), sizes
    x = g.input((batch, channels, height, width))
    y = g("Conv", x, g.normal(filters, channels, 3, 3, scale=0.01), g.normal(filters, scale=0.1), pads=pads)
    residual = g.input(
        g.normal(batch, filters, height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2, scale=0.1)
    )
    deviation = 0.01 * np.sqrt(9 * channels)  # Every sum has this standard deviation.
    steps = g.check(g(activation, g("Add", y, residual)), tolerance=1e-5, term_size=2 * deviation)
    assert [step for step in steps if step != "Transpose"] == ["ChannelsLastConv"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_special_value_reaches_only_the_windows_that_hold_it(value):
    g = Graph()
    x = g.normal(1, 32, 20, 20)
    x[0, 3, 9, 9] = value
    y = g("Conv", g.input(x), g.normal(32, 32, 3, 3), pads=[1] * 4)
    g.check(y)
    assert (~np.isfinite(g.session(y).run(None, g.feeds)[0])).sum() == 9 * 32


def convolve(x, weights, bias=None, **options):
    g = Graph()
    y = g("Conv", g.input(x.astype(np.float32)), weights.astype(np.float32), bias, pads=[1] * 4)
    return g.session(y, **options).run(None, g.feeds)[0]


def in_double(x, weights):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows, weights, optimize=True)


def assert_accurate(x, weights):
    """Each output's error must be small beside the products that make up that output."""
    error = np.abs(convolve(x, weights) - in_double(x, weights))
    assert (error <= 1e-4 * np.sqrt(in_double(x**2, weights**2))).all()


def share_by_winograd(x, weights):
    """The direct method gives the same bits with and without optimization, so other bits are Winograd's."""
    return (convolve(x, weights) != convolve(x, weights, optimize=False)).any(axis=1).mean()


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_sparse_activations_and_dead_channels_keep_the_method(random, stored):
    x = np.maximum(random.normal(-1, 1, (2, 48, 21, 22)), 0)
    weights = random.laplace(size=(40, 48, 3, 3)).astype(stored).astype(np.float64)
    weights[3], weights[:, 5:25] = 0, 0
    assert share_by_winograd(x, weights) == 1
    assert_accurate(x, weights)


@pytest.mark.parametrize("size", [1, 30, 50])
def test_the_stated_error_holds_up_to_where_the_guard_steps_in(random, size):
    x, weights = random.normal(size=(1, 16, 64, 64)), random.normal(size=(16, 16, 3, 3))
    x[0, 0, 1::8, 2::8] = size
    windows = np.sqrt(in_double(x**2, np.ones((1, 16, 3, 3))))
    filters = np.sqrt((weights**2).sum(axis=(1, 2, 3)))[:, None, None]
    assert share_by_winograd(x, weights) > 0.75
    assert (np.abs(convolve(x, weights) - in_double(x, weights)) < 1e-5 * windows * filters).all()


def test_an_outlier_sends_only_its_tiles_to_the_direct_method(random):
    x = random.normal(size=(1, 16, 32, 32))
    x[0, 7, 11, 12] = 1e6
    assert share_by_winograd(x, random.normal(size=(16, 16, 3, 3))) == 1 - 4 / 64


@pytest.mark.parametrize("size", [30, 100, 300, 1e3, 1e4, 1e8, 1e20, 1e36])
@pytest.mark.parametrize("unit", [1, 1e6])
def test_an_outlier_stays_in_its_windows(random, size, unit):
    x, weights = random.normal(size=(2, 19, 26, 31)), random.normal(size=(21, 19, 3, 3))
    x[0, 18, 0, 30], x[1, 3, 8, 7], x[1, 9, 20:, :9] = size, -size, size
    x[:, 0] *= unit  # a channel in other units must not hide the outliers
    weights[:, 0] /= unit
    assert_accurate(x, weights)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e25])
def test_a_window_of_zeros_gives_exactly_the_bias(random, scale):
    x, bias = random.normal(size=(1, 16, 24, 24)) * scale, np.zeros(16, np.float32)
    x[:, :, 5:8, 10:13], bias[1::2] = 0, 0.1
    y = convolve(x, random.normal(size=(16, 16, 3, 3)), bias)
    np.testing.assert_array_equal(y[0, :, 6, 11], bias)


@pytest.mark.parametrize(
    ("inputs", "weights", "unit"), [(2, 1, 1), (256, 100, 1), (9, 5000, 2**-7), (2**16, 1, 1)]
)
def test_sums_of_round_numbers_are_exact(random, inputs, weights, unit):
    x = random.integers(0, inputs, (1, 16, 24, 24)) * unit
    filters = random.integers(1, weights + 1, (16, 16, 3, 3)) * random.choice([-unit, unit], (16, 16, 3, 3))
    x = np.where(np.arange(24) < 21, x, random.normal(size=x.shape) * x.std())
    np.testing.assert_array_equal(convolve(x, filters)[..., :20], in_double(x, filters)[..., :20])


@pytest.mark.parametrize("tap", [(1, 1), (0, 2)])
def test_one_filter_that_copies_a_channel_is_exact(random, tap):
    x, weights = random.normal(size=(1, 16, 20, 20)), random.normal(size=(32, 16, 3, 3))
    weights[19] = 0
    weights[19, 4, tap[0], tap[1]] = 1
    np.testing.assert_array_equal(
        convolve(x, weights)[:, 19], in_double(x, weights)[:, 19].astype(np.float32)
    )


@pytest.mark.parametrize("size", [100, 1e3, 1e7])
def test_an_outlier_among_the_taps_stays_with_its_inputs(random, size):
    x, weights = np.maximum(random.normal(size=(1, 16, 20, 20)), 0), random.normal(size=(16, 16, 3, 3))
    weights[2, 3, 0, 0] = size
    assert_accurate(x, weights)


def test_a_channel_that_a_filter_ignores_hides_no_outlier_from_it(random):
    x, weights = random.normal(size=(1, 16, 20, 20)), random.normal(size=(16, 16, 3, 3))
    x[0, 0] *= 1e7
    x[0, 1, 9, 9], weights[5, 0] = 1e6, 0
    assert_accurate(x, weights)
