"""Scales are powers of two, so that the float graph is exact too and a fusion must give the same bits."""

import numpy as np
import pytest
from graph_builder import Graph

U8, S8 = np.uint8, np.int8
CONV, LINEAR = "ChannelsLastQuantizedConv", "QuantizedLinear"


class Quantized(Graph):
    def __init__(self, dtype=U8):
        super().__init__()
        self.dtype = dtype

    def zero(self, offset):
        return self.dtype(offset + (128 if self.dtype is U8 else 0))

    def bytes(self, dtype, *shape):
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def powers(self, *shape):
        return np.asarray(2.0 ** self.random.integers(-9, -6, shape), np.float32)

    def start(self, *shape):
        x = self.input(self.bytes(self.dtype, *shape))
        return self("DequantizeLinear", x, 0.125, self.zero(-3))

    def weights(self, *shape, axis=None):
        along = () if axis is None else (shape[axis],)
        stored, zero = self.bytes(self.dtype, *shape), np.full(along, self.zero(2))
        return self("DequantizeLinear", stored, self.powers(*along), zero, axis=axis)

    def bias(self, count):
        return self(
            "DequantizeLinear", self.random.integers(-999, 999, count, np.int32), self.powers(count), axis=0
        )

    def conv(self, x, *shape, axis=0, **attributes):
        return self("Conv", x, self.weights(*shape, axis=axis), self.bias(shape[0]), **attributes)

    def end(self, x, scale=0.25, zero=5):
        return self("QuantizeLinear", x, scale, self.zero(zero))

    def qdq(self, x, scale=0.25, zero=5):
        return self("DequantizeLinear", self.end(x, scale, zero), scale, self.zero(zero))

    def plan(self, *outputs, tolerance=0):
        return [step for step in self.check(*outputs, tolerance=tolerance) if step != "Transpose"]


@pytest.fixture(params=[U8, S8])
def g(request):
    return Quantized(request.param)


@pytest.mark.parametrize("channels", [5, 75])
def test_a_residual_network_stays_in_8_bits(g, channels):
    x = g.qdq(g("Relu", g.conv(g.start(2, 3, 15, 15), channels, 3, 3, 3, pads=[1] * 4)))
    x = g.qdq(g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    y = g.qdq(g("Clip", g.conv(x, 24, channels, 1, 1, axis=None), -1.1, 6.0), 0.125, -20)
    y = g.qdq(g.conv(y, 24, 1, 3, 3, group=24, pads=[1] * 4))
    y = g.qdq(g.conv(y, channels, 24, 1, 1), 0.5, -7)
    y = g.qdq(g("Relu", g("Add", x, y)), 0.5, -90)
    z = g.qdq(g("Flatten", g.qdq(g("GlobalAveragePool", y))))
    z = g.end(g("Gemm", z, g.weights(10, channels, axis=0), g.bias(10), transB=1), 2.0)
    pooled = ["ChannelsLastQuantizedMean", "QuantizeLinear", "Flatten", LINEAR]
    assert g.plan(z) == [CONV, "ChannelsLastQuantizedMaxPool", CONV, CONV, CONV, *pooled]
    assert g.plan(y).count(CONV) == 4


def test_a_depthwise_convolution_takes_its_residual(g):
    x = g.qdq(g.conv(g.start(1, 4, 6, 7), 37, 4, 1, 1))
    y = g.qdq(g.conv(x, 37, 1, 3, 3, group=37, pads=[1] * 4))
    assert g.plan(g.end(g("Add", y, x), 0.5)) == [CONV, CONV]


def test_a_result_that_is_read_twice_is_added_on_its_own(g):
    x = g.start(7, 40)
    stored = g.end(g("MatMul", x, g.weights(40, 40)))
    total = g.end(g("Add", g("DequantizeLinear", stored, 0.25, g.zero(5)), x), 0.5)
    assert g.plan(total, stored) == [LINEAR, "QuantizedElementwise"]


def test_a_result_that_is_read_with_another_scale_is_added_on_its_own(g):
    x = g.start(7, 40)
    y = g("DequantizeLinear", g.end(g("MatMul", x, g.weights(40, 40))), 0.125, g.zero(5))
    assert g.plan(g.end(g("Add", y, x), 0.5)) == [LINEAR, "QuantizedElementwise"]


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul"])
def test_element_wise_nodes(g, op_type):
    y = g("Abs", g(op_type, g.start(3, 1111), g.qdq(g("Relu", g.start(3, 1111)))))
    assert g.plan(g.end(y, 0.5)) == ["QuantizedElementwise"] * 2


def test_a_broadcast_sum_is_made_in_float(g):
    assert "QuantizedElementwise" not in g.plan(g.end(g("Add", g.start(3, 9), g.start(1, 9))))


def test_a_pool_between_two_scales_is_made_in_float(g):
    y = g("MaxPool", g.qdq(g.conv(g.start(1, 3, 6, 6), 4, 3, 1, 1)), kernel_shape=[2, 2])
    assert "ChannelsLastMaxPool" in g.plan(g.end(y, 0.5))


def test_a_negative_scale_turns_the_order_round(g):
    y = g("MaxPool", g.qdq(g.conv(g.start(1, 3, 6, 6), 4, 3, 1, 1), -0.25), kernel_shape=[2, 2])
    assert "ChannelsLastMaxPool" in g.plan(g.end(y, -0.25))


def test_float_results(g):
    y = g("Add", g("MatMul", g.start(2, 9, 21), g.weights(21, 70, axis=1)), g.normal(70))
    assert g.plan(g("Gelu", g("Add", y, g.input((2, 9, 70)))), tolerance=1e-6) == [LINEAR]


def test_an_activation_that_is_no_bound_comes_before_the_rounding(g):
    y = g("LeakyRelu", g.conv(g.start(1, 3, 6, 6), 4, 3, 1, 1), alpha=0.25)
    assert g.plan(g.end(y)) == [CONV, "QuantizeLinear"]


def test_a_product_of_two_activations(g):
    assert g.plan(g.end(g("MatMul", g.start(2, 3, 9, 16), g.start(2, 3, 16, 9)), 8.0)) == [LINEAR]


@pytest.mark.parametrize("flip_a", [0, 1])
@pytest.mark.parametrize("flip_b", [0, 1])
def test_gemm(g, flip_a, flip_b):
    operands = g.start(12, 12), g.weights(12, 12, axis=1 - flip_b), g.bias(12)
    assert g.plan(g.end(g("Gemm", *operands, transA=flip_a, transB=flip_b, alpha=0.5, beta=-2.0))) == [LINEAR]


def test_a_gemm_with_a_bias_by_row_is_made_in_float(g):
    y = g("Gemm", g.start(12, 12), g.weights(12, 12), g.normal(12, 1))
    assert g.plan(y, tolerance=1e-6) == ["DequantizeLinear", "Gemm"]


def test_scales_along_the_summed_axis_are_applied_to_the_weights_once(g):
    assert g.plan(g("MatMul", g.start(5, 12), g.weights(12, 12, axis=0))) == ["DequantizeLinear", "MatMul"]
    assert g.plan(g.conv(g.start(1, 4, 3, 3), 4, 4, 1, 1, axis=1)) == ["DequantizeLinear", "ChannelsLastConv"]


def test_a_sum_of_unknown_length_is_made_in_float(g):
    a, b = g.input(g.bytes(U8, 2, 5), [2, "n"]), g.input(g.bytes(U8, 5, 2), ["n", 2])
    assert LINEAR not in g.plan(g("MatMul", g("DequantizeLinear", a, 1.0), g("DequantizeLinear", b, 1.0)))


def test_a_network_of_qlinear_operators(g):
    def own(op_type, *inputs, **attributes):
        return g(op_type, *inputs, domain="com.microsoft", **attributes)

    grid, zero = (0.25, g.zero(3)), g.zero(0)
    x = g.input(g.bytes(g.dtype, 2, 9, 4, 4))
    for _ in range(2):
        y = g("QLinearConv", x, *grid, g.bytes(g.dtype, 9, 9, 1, 1), g.powers(9), zero, *grid)
        x = own("QLinearAdd", y, *grid, x, *grid, *grid)
    x = own("QLinearMul", x, *grid, own("QLinearLeakyRelu", x, *grid, 0.5, alpha=0.5), 0.5, None, 16.0)
    x = g("Flatten", own("QLinearGlobalAveragePool", x, *grid, *grid, channels_last=0))
    weights = g.bytes(g.dtype, 5, 9), g.powers(5), zero
    y = own("QGemm", x, *grid, *weights, np.arange(5, dtype=np.int32) * 99, *grid, transB=1)
    pooled = ["ChannelsLastQuantizedMean", "QuantizeLinear", "Flatten", LINEAR]
    assert g.plan(y) == [CONV, CONV, "QuantizedElementwise", "QuantizedElementwise", *pooled]


def test_sums_that_would_overflow_are_made_in_float():
    g = Quantized()
    x = g("DequantizeLinear", g.input(np.full((1, 40000), 255, U8)), 1.0)
    assert LINEAR not in g.plan(
        g("MatMul", x, g("DequantizeLinear", np.full((40000, 1), 255, U8), 1.0)), tolerance=1e-3
    )


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("along", [0, 1, -1])
def test_a_table_is_looked_up_before_it_is_dequantized(g, axis, along):
    y = g("Gather", g.weights(6, 5, 7, axis=axis), g.input(np.array([[4, 0, -1], [1, 1, 2]])), axis=along)
    assert g.plan(y)[0] == "Gather"


def dynamic(g, op_type, x, weights, scale, **attributes):
    stored, own, zero = g("DynamicQuantizeLinear", x, outputs=3)
    sums = g(op_type, stored, g.bytes(g.dtype, *weights), zero, g.zero(1), **attributes)
    return g("Mul", g("Cast", sums, to=1), g("Mul", own, scale))


@pytest.mark.parametrize("scale", [(), (50,)])
def test_dynamic_quantization(g, scale):
    x = g.input((2, 7, 50))
    y = g("Add", dynamic(g, "MatMulInteger", x, (50, 50), g.powers(*scale)), g.normal(50))
    assert g.plan(g("Relu", g("Add", y, x))) == ["DynamicQuantizeLinear", LINEAR]


def test_scales_by_row_stay_outside(g):
    assert "MatMulInteger" in g.plan(dynamic(g, "MatMulInteger", g.input((7, 7)), (7, 7), g.powers(7, 1)))


def test_dynamic_convolutions_stay_channels_last(g):
    x = g.input((1, 6, 6, 6))
    for _ in range(2):
        y = dynamic(g, "ConvInteger", x, (6, 6, 3, 3), g.powers(), pads=[1] * 4)
        x = g("Relu", g("Add", y, g.normal(1, 6, 1, 1)))
    quantize = "DynamicQuantizeLinear"
    assert g.check(x, tolerance=0) == [quantize, "Transpose", CONV, quantize, CONV, "Transpose"]


def test_a_scale_along_the_width_is_not_one_by_channel(g):
    y = dynamic(g, "ConvInteger", g.input((1, 6, 6, 6)), (6, 6, 1, 1), g.powers(6))
    assert CONV in g.plan(y)


@pytest.mark.parametrize("scale", [6.0, 14.0, 82.0, 110.0])
def test_a_fused_quantization_finds_the_ties_of_whole_numbers(scale):
    g = Graph()
    x, weights = np.arange(256, dtype=np.uint8)[:, None], np.arange(1, 41, dtype=np.int8)[None]
    a, b = (
        g("DequantizeLinear", g.input(x), 1.0, np.uint8(0)),
        g("DequantizeLinear", weights, 1.0, np.int8(0)),
    )
    y = g("QuantizeLinear", g("MatMul", a, b), scale, np.uint8(0))
    expected = np.minimum(np.rint(x.astype(np.float64) * weights / scale), 255).astype(np.uint8)
    g.check(y, expected=[expected], steps=["QuantizedLinear"], tolerance=0)
