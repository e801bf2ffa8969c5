"""The 8-bit kernels, bit for bit against NumPy. onnxruntime saturates on AVX2, so it is no oracle here."""

import itertools

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph

import onnx_light

U8, S8 = np.uint8, np.int8
TYPES = list(itertools.product([U8, S8], repeat=2))
# Rows, depth and columns, around the tiles, steps, panels and blocks of every level.
SIZES = [
    (1, 1, 1),
    (1, 67, 131),
    (2, 0, 3),
    (0, 4, 3),
    (3, 4, 0),
    (5, 531, 17),
    (13, 20, 49),
    (125, 132, 200),
]


def whole(g, dtype, *shape):
    return np.asarray(g.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)


def scales(g, *shape, size=1.0):
    return np.asarray(g.random.uniform(0.5, 1.5, shape) * size, np.float32)


def exactly(g, op_type, y, **options):
    outputs = [y] if isinstance(y, str) else y
    g.check(*outputs, steps=[op_type], tolerance=0, optimize=False, **options)


@pytest.mark.parametrize(("a_type", "b_type"), TYPES)
@pytest.mark.parametrize("constant", [False, True])
def test_matmul_integer(a_type, b_type, constant):
    for (m, k, n), zeros in zip(SIZES * 2, itertools.cycle(["none", "one", "columns"])):
        g = Graph()
        a, b = whole(g, a_type, m, k), whole(g, b_type, k, n)
        points = [whole(g, a_type), whole(g, b_type, *[n] * (zeros == "columns"))] * (zeros != "none")
        a_zero, b_zero = points or (0, 0)
        y = g("MatMulInteger", g.input(a), b if constant else g.input(b), *map(g.input, points))
        expected = (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)
        exactly(g, "MatMulInteger", y, expected=[expected.astype(np.int32)])


def test_no_sum_saturates_whatever_the_size_of_the_weights():
    """Rows of 255 fill 16-bit sums to their limits, for each size of weight."""
    g = Graph()
    panels = [
        np.full((160, 32), value) for value in (-128, -65, -64, -33, -32, -4, 4, 5, 32, 43, 64, 65, 127)
    ]
    panels += [g.random.integers(0, top, (160, 32)) * sign for top in (9, 40, 70) for sign in (1, -1)]
    panels += [np.clip(g.normal(160, 32, scale=spread), -128, 127) for spread in (3, 12, 25, 45)]
    b = np.concatenate(panels, 1).astype(S8)
    a = np.concatenate([np.full((2, 160), 255), (b.T[::16] > 0) * 255, (b.T[::16] < 0) * 255]).astype(U8)
    expected = (a.astype(np.int64) @ b).astype(np.int32)
    exactly(g, "MatMulInteger", g("MatMulInteger", g.input(a), b), expected=[expected])


@pytest.mark.parametrize("zero", [0, 15, 16, 128, 255])
@pytest.mark.parametrize("weight", [-128, -64, -20, 9, 20, 64, 127])
@pytest.mark.parametrize("depth", [20, 32, 64, 156])
def test_sums_are_exact_on_both_sides_of_the_bound_for_16_bits(zero, weight, depth):
    """Rows parallel to the weights reach the bound. They grow tile by tile, so one is just inside it."""
    g = Graph()
    ramp = np.repeat(np.arange(256), 6)[:, None]
    one_row = np.where((np.arange(len(ramp)) % 6 == ramp[:, 0] % 6)[:, None], ramp, zero)
    masks = [np.ones(depth, bool), np.arange(depth) % 4 > 1, np.arange(depth) // 32 % 2 == 1]
    a = np.concatenate([np.where(mask, rows, zero) for mask in masks for rows in (ramp, one_row)]).astype(U8)
    b = np.zeros((depth, 64), S8)
    b[:, 5], b[:2, 40] = weight, weight
    expected = ((a.astype(np.int64) - zero) @ b).astype(np.int32)
    exactly(g, "MatMulInteger", g("MatMulInteger", g.input(a), b, U8(zero)), expected=[expected])


@pytest.mark.parametrize("zero", [0, 3, 120])
@pytest.mark.parametrize("spread", [10, 40])
def test_chunks_that_fit_16_bits_mix_with_those_that_do_not(zero, spread):
    for m, k, n in [*((m, 276, 40) for m in range(1, 15)), (131, 1001, 70)]:
        g = Graph(seed=m)
        loudness = np.repeat(g.random.choice([3, 3, 30, 200], k // 32 + 1), 32)[:k]
        a = np.clip(zero + g.normal(m, k) * loudness, 0, 255).astype(U8)
        b = np.clip(g.normal(k, n, scale=spread), -128, 127).astype(S8)
        expected = ((a.astype(np.int64) - zero) @ b).astype(np.int32)
        exactly(g, "MatMulInteger", g("MatMulInteger", g.input(a), b, U8(zero)), expected=[expected])


@pytest.mark.parametrize(
    ("a", "b"), [((3, 5, 9), (9, 7)), ((5, 9), (3, 9, 18)), ((2, 1, 65, 8), (3, 8, 7)), ((9,), (2, 9, 4))]
)
@pytest.mark.parametrize("constant", [False, True])
def test_batches_broadcast(a, b, constant):
    g = Graph()
    weights = whole(g, U8, *b)
    inputs = g.input(whole(g, S8, *a)), weights if constant else g.input(weights)
    exactly(g, "MatMulInteger", g("MatMulInteger", *inputs, whole(g, S8), whole(g, U8, b[-1])))


@pytest.mark.parametrize(("a_type", "b_type"), TYPES)
def test_qlinear_matmul(a_type, b_type):
    for m, k, n in SIZES[4:]:
        g = Graph()
        a = g.input(whole(g, a_type, m, k)), scales(g), whole(g, a_type)
        b = whole(g, b_type, k, n), scales(g, n), whole(g, b_type, n)
        exactly(g, "QLinearMatMul", g("QLinearMatMul", *a, *b, scales(g, size=k * 40), whole(g, b_type)))


@pytest.mark.parametrize("b_type", [U8, S8])
def test_the_microsoft_products(b_type):
    for m, k, n in SIZES:
        g = Graph()
        b, scale, zero, bias = whole(g, b_type, k, n), scales(g, n), whole(g, b_type, n), g.normal(n)
        y = g("DynamicQuantizeMatMul", g.input((2, m, k)), b, scale, zero, bias, domain="com.microsoft")
        exactly(g, "DynamicQuantizeMatMul", y)
        g = Graph()
        inputs = g.input(whole(g, U8, m, k)), b, g.input(scales(g)), scale, g.input(whole(g, U8)), zero, bias
        exactly(g, "MatMulIntegerToFloat", g("MatMulIntegerToFloat", *inputs, domain="com.microsoft"))


CONVOLUTIONS = [
    ((2, 8, 9, 7), (20, 8, 1, 1), {}),
    ((1, 5, 9, 7), (3, 5, 1, 1), {"strides": [2, 3]}),
    ((1, 4, 3, 3), (3, 4, 1, 1), {"pads": [2, 0, 1, 2]}),
    ((1, 3, 30, 29), (33, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ((2, 70, 6, 7), (130, 70, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((1, 6, 11, 12), (9, 2, 2, 3), {"group": 3, "dilations": [3, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 8, 5, 5), (6, 4, 1, 1), {"group": 2}),
    ((1, 3, 8, 8), (6, 1, 3, 3), {"group": 3}),
    ((2, 3, 7, 8), (3, 1, 3, 3), {"group": 3, "pads": [1, 4, 0, 1]}),
    ((1, 83, 9, 120), (83, 1, 3, 3), {"group": 83, "pads": [1, 1, 1, 1], "strides": [1, 2]}),
    ((1, 32, 9, 9), (32, 1, 5, 2), {"group": 32, "dilations": [2, 3], "pads": [4, 1, 4, 1]}),
    ((2, 5, 41), (7, 5, 4), {"pads": [2, 1], "strides": [3]}),
    ((0, 2, 4, 4), (3, 2, 3, 3), {}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_convolutions(x, w, attributes):
    for index, (x_type, w_type) in enumerate(TYPES):
        for op_type in ("ConvInteger", "QLinearConv"):
            g = Graph(seed=index)
            image, weights = g.input(whole(g, x_type, *x)), whole(g, w_type, *w)
            w_zero = whole(g, w_type, w[0]) if index != 1 else np.zeros((), w_type)
            weights, w_zero = (
                g.input(weights) if index == 0 else weights,
                g.input(w_zero) if index == 2 else w_zero,
            )
            if op_type == "ConvInteger":
                inputs = image, weights, whole(g, x_type), w_zero
            else:
                result = scales(g, size=100 * np.prod(w[1:])), whole(g, x_type)
                bias = g.random.integers(-9999, 9999, w[0], np.int32)
                inputs = image, scales(g), whole(g, x_type), weights, scales(g, w[0]), w_zero, *result, bias
            y = g(op_type, *inputs, **attributes)
            exactly(g, op_type, y)
            assert "ChannelsLastQuantizedConv" in g.check(y, tolerance=0)


@pytest.mark.parametrize("dtype", [U8, S8])
@pytest.mark.parametrize("channels", [3, 19, 70])
def test_max_pool(dtype, channels):
    for attributes in (
        {"pads": [1, 1, 1, 1], "strides": [2, 2]},
        {"dilations": [2, 1], "strides": [3, 2], "ceil_mode": 1},
    ):
        g = Graph()
        y = g("MaxPool", g.input(whole(g, dtype, 2, channels, 12, 14)), kernel_shape=[3, 3], **attributes)
        assert "ChannelsLastQuantizedMaxPool" in g.check(y, tolerance=0)


@pytest.mark.parametrize("dtype", [U8, S8])
def test_quantize_rounds_ties_to_even_and_saturates(dtype):
    x = np.concatenate([np.arange(-600, 601, dtype=np.float32) / 4, SPECIAL])
    for zero in (0, 1, 127):
        g = Graph()
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.rint(x * 2) + zero, nan=-999)
        expected = np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        exactly(g, "QuantizeLinear", g("QuantizeLinear", g.input(x), 0.5, dtype(zero)), expected=[expected])


@pytest.mark.parametrize("dtype", [U8, S8])
@pytest.mark.parametrize(
    ("shape", "axis"), [((), None), ((0, 3), 1), ((70001,), None), ((3, 5, 7), -1), ((9, 13, 401), 1)]
)
def test_quantize_and_dequantize(dtype, shape, axis):
    for op_type in ("QuantizeLinear", "DequantizeLinear"):
        g, along = Graph(), () if axis is None else (shape[axis],)
        x = g.normal(*shape, scale=60) if op_type == "QuantizeLinear" else whole(g, dtype, *shape)
        exactly(g, op_type, g(op_type, g.input(x), scales(g, *along), whole(g, dtype, *along), axis=axis))


@pytest.mark.parametrize("size", [0, 1, 37, 70001])
def test_dynamic_quantize(size):
    values = Graph().normal(size)
    for x in (values, np.abs(values), -np.abs(values), values * 0):
        g = Graph()
        exactly(g, "DynamicQuantizeLinear", g("DynamicQuantizeLinear", g.input(x), outputs=3))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("at", [0, 20000, -1])
def test_dynamic_quantize_shows_what_is_not_finite_in_its_scale(special, at):
    g = Graph()
    x = g.normal(40001)
    x[at] = special
    exactly(g, "DynamicQuantizeLinear", g("DynamicQuantizeLinear", g.input(x), outputs=3))


def test_zero_points_by_row_are_left_to_the_core():
    g = Graph()
    y = g("MatMulInteger", g.input(whole(g, U8, 4, 4)), whole(g, S8, 4, 4), whole(g, U8, 4))
    assert [step.library for step in g.session(y).explain()] == ["onnx_light"]


@pytest.mark.parametrize(
    ("op_type", "shapes", "message"),
    [
        ("MatMulInteger", [(2, 5), (4, 3)], "cannot multiply"),
        ("MatMulInteger", [(2, 4), (4, 3), (), (2,)], "zero point must have 1 or 3 values"),
        ("ConvInteger", [(1, 3, 4, 4), (2, 2, 1, 1)], "has 3 channels"),
        ("ConvInteger", [(1, 2, 2, 2), (2, 2, 5, 5)], "larger than the padded input"),
    ],
)
def test_shapes_that_do_not_fit_are_named(op_type, shapes, message):
    g = Graph()
    y = g(op_type, *(g.input(whole(g, U8, *s), [None] * len(s)) for s in shapes))
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        g.session(y).run(None, g.feeds)
