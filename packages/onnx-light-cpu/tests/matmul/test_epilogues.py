"""What follows a product is fused only where that keeps exact results, NaN and the range of float32."""

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph
from onnx import TensorProto


def products(g, scale=1.0, inputs=1.0):
    yield g("MatMul", g.input(g.normal(3, 4, scale=inputs)), g.normal(4, 4, scale=scale))
    yield g("Conv", g.input(g.normal(1, 4, 3, 3, scale=inputs)), g.normal(4, 4, 1, 1, scale=scale))


def test_adding_and_subtracting_a_large_number_still_rounds():
    g = Graph()
    for y in products(g, 10.0):
        g.check(g("Sub", g("Add", y, 1.5 * 2**23), 1.5 * 2**23))


@pytest.mark.parametrize("weights, inputs, factor", [(1e35, 1e-30, 1e5), (1e-35, 1e35, 1e-11)])
def test_a_factor_does_not_push_the_weights_out_of_range(weights, inputs, factor):
    g = Graph()
    for y in products(g, weights, inputs):
        g.check(g("Mul", y, factor))


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div"])
def test_special_constants_after_a_product(op_type):
    for number in SPECIAL:
        g = Graph()
        outputs = [g(op_type, g("Add", y, 0.5), np.float32(number)) for y in products(g, 0.01)]
        g.check(*outputs)


def test_a_factor_of_zero_keeps_nan():
    g = Graph()
    outputs = [g("Mul", y, 0.0) for y in products(g)]
    for x in g.feeds.values():
        x.flat[0] = np.inf
    g.check(*outputs)


def test_an_empty_constant_still_broadcasts():
    g = Graph()
    g.check(g("Add", g("MatMul", g.input((1, 3)), g.normal(3, 0)), g.normal(5, 0)))


def sums_of_25(g, kind, counts):
    """Returns a product that gives 25 times each count, in one channel or column or in several."""
    rows = np.repeat(counts[:, None], 25, 1)
    if kind == "Conv":
        return g(kind, g.input(rows.reshape(-1, 1, 5, 5)), np.ones((1, 1, 5, 5), np.float32))
    if kind == "ConvTranspose":
        return g(kind, g.input(rows.reshape(-1, 25, 1, 1)), np.ones((25, 1, 1, 1), np.float32))
    if kind == "MatMulInteger":
        sums = g(kind, g.input(rows.astype(np.uint8)), np.ones((25, 1), np.int8))
        return g("Mul", g("Cast", sums, to=TensorProto.FLOAT), 1.0 + np.zeros(1, np.float32))
    if kind == "MatMulNBits":  # The zero point is 8, so each 9 stands for 1.
        x, weights = g.input(np.pad(rows, [(0, 0), (0, 7)])), np.full((1, 1, 16), 0x99, np.uint8)
        return g(
            kind, x, weights, np.ones(1, np.float32), K=32, N=1, bits=4, block_size=32, domain="com.microsoft"
        )
    return g(kind, g.input(rows), np.ones((25, 1), np.float32))


np.float32 = np.float32
TAILS = {
    "division": (lambda g, y: g("Div", y, 25.0), lambda y: y / np.float32(25)),
    "reciprocal": (
        lambda g, y: g("Sub", g("Mul", y, 0.04), 1.0),
        lambda y: y * np.float32(0.04) - np.float32(1),
    ),
    "shifted": (
        lambda g, y: g("Mul", g("Add", y, 5.0), 0.1),
        lambda y: (y + np.float32(5)) * np.float32(0.1),
    ),
    "two terms": (
        lambda g, y: g("Add", g("Add", y, 0.1), 0.7),
        lambda y: y + np.float32(0.1) + np.float32(0.7),
    ),
    "batch normalization": (
        lambda g, y: g("BatchNormalization", y, *np.float32([[1], [0], [41], [41**2]]), epsilon=0.0),
        lambda y: (y - np.float32(41)) / np.float32(41),
    ),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("kind", ["MatMul", "Gemm", "Conv", "ConvTranspose", "MatMulInteger", "MatMulNBits"])
def test_what_follows_an_exact_sum_is_computed_as_written(kind, tail):
    g, counts = Graph(), np.arange(256, dtype=np.float32)
    build, compute = TAILS[tail]
    (got,) = g.session(build(g, sums_of_25(g, kind, counts))).run(None, g.feeds)
    np.testing.assert_array_equal(got.ravel(), compute(25 * counts))


def test_one_round_channel_among_trained_ones_stays_exact():
    g = Graph()
    weights, counts = g.normal(4, 1, 5, 5), np.arange(256, dtype=np.float32)
    weights[2] = 1 / 16
    y = g("Mul", g("Conv", g.input(np.repeat(counts, 25).reshape(-1, 1, 5, 5)), weights), 0.04)
    (got,) = g.session(y).run(None, g.feeds)
    np.testing.assert_array_equal(got[:, 2, 0, 0], counts * np.float32(25 / 16) * np.float32(0.04))


def test_a_looked_up_weight_is_divided_exactly():
    g = Graph()
    steps = np.abs(g.normal(40))
    y = g("Div", g("MatMul", g.input(np.eye(2, dtype=np.float32)), np.stack([steps, 2 * steps])), steps)
    g.check(y, expected=[np.repeat(np.float32([[1], [2]]), 40, 1)], tolerance=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_trained_weights_take_in_factors_and_several_biases(dtype):
    g = Graph()
    y = g("MatMul", g.input((3, 256)), np.float32(g.normal(256, 16, scale=0.05).astype(dtype)))
    y = g("Sub", g("Div", g("Mul", g("Add", y, g.normal(16)), g.normal(16)), 4.0), g.normal(16))
    g.check(y, steps=["Linear"])
