"""onnxruntime's fused operators become the plugin's own steps."""

import ml_dtypes
import numpy as np
import pytest
from graph_builder import Graph

MICROSOFT = {"domain": "com.microsoft"}


def codes(g, dtype, *shape):
    return g.random.integers(0, 256, shape).astype(dtype)


def native_steps(g, *outputs, **options):
    """Checks the results, and returns the plan's operators, none of which may run in Python."""
    steps = g.check(*outputs, **options)
    assert [step.op_type for step in g.session(*outputs).explain() if not step.native] == []
    return steps


def test_fused_gemm_and_matmul_become_linear():
    g = Graph()
    x = g(
        "FusedGemm",
        g.input((5, 24)),
        g.normal(19, 24),
        g.normal(19),
        transB=1,
        activation="Relu",
        **MICROSOFT,
    )
    for op_type in "FusedMatMul", "TransposeMatMul":
        x = g(op_type, x, g.normal(19, 19), transB=1, alpha=0.37, **MICROSOFT)
    g.check(x, steps=["Linear"] * 3)


def test_fused_conv_keeps_its_sum_and_activation():
    g = Graph()
    x = g("Conv", g.input((1, 8, 6, 7)), g.normal(16, 8, 1, 1))
    attributes = {"activation": "Clip", "activation_params": [0.0, 6.0], "pads": [1] * 4}
    y = g("FusedConv", x, g.normal(16, 16, 3, 3), g.normal(16), x, **attributes, **MICROSOFT)
    assert [step for step in native_steps(g, y) if step != "Transpose"] == ["ChannelsLastConv"] * 2


def test_a_retired_operator_joins_the_convolution_before_it():
    g = Graph(opset=9)
    y = g("Affine", g("Conv", g.input((1, 8, 6, 7)), g.normal(16, 8, 1, 1)), alpha=0.37, beta=1.3)
    assert [step for step in native_steps(g, y) if step != "Transpose"] == ["ChannelsLastConv"]


@pytest.mark.parametrize("has_mask", [False, True])
def test_embed_layer_normalization(has_mask):
    g = Graph()
    ids, segments, mask = (g.input(g.random.integers(0, 2, (2, 5), np.int32), ["B", "S"]) for _ in range(3))
    tables = g.normal(9, 16), g.normal(7, 16), g.normal(2, 16)
    inputs = ids, segments, *tables, g.normal(16), g.normal(16), mask if has_mask else None
    native_steps(g, *g("EmbedLayerNormalization", *inputs, outputs=3, **MICROSOFT))


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("has_past", [False, True])
def test_quantized_attention(by_column, has_past):
    g = Graph()
    x, scale, zero = g("DynamicQuantizeLinear", g.input((2, 5, 16)), outputs=3)
    grid = (48,) if by_column else ()
    inputs = x, codes(g, np.uint8, 16, 48), g.normal(48), scale, np.abs(g.normal(*grid)) / 300
    inputs += (
        g.input(np.int32([5, 3])),
        zero,
        np.full(grid, 125, np.uint8),
        g.input((2, 2, 2, 3, 8)) if has_past else None,
    )
    steps = native_steps(g, *g("QAttention", *inputs, num_heads=2, outputs=2, **MICROSOFT))
    assert (steps.count("QuantizedLinear"), steps.count("MultiHeadAttention")) == (3, 1)


def test_dynamic_products_share_their_quantization_and_take_an_activation():
    g = Graph()
    x = g.input((5, 16))
    products = [
        g("DynamicQuantizeMatMul", x, codes(g, np.int8, 16, 9), 0.013, None, g.normal(9), **MICROSOFT)
        for _ in range(2)
    ]
    g.check(
        *(g("Relu", y) for y in products),
        steps=["DynamicQuantizeLinear", "QuantizedLinear", "QuantizedLinear"],
    )


@pytest.mark.parametrize(("bias_shape", "is_fused"), [([1, -1, 1, 1], True), ([-1], False)])
def test_an_integer_bias_that_is_computed_in_each_run(bias_shape, is_fused):
    """The image is as wide as it has channels, so a bias along its rows broadcasts too."""
    g = Graph()
    x, x_scale, zero = g("DynamicQuantizeLinear", g.input((1, 3, 4, 6)), outputs=3)
    scale = g("Mul", x_scale, 0.013)
    bias = g("Reshape", g("Cast", g("Floor", g("Div", g.normal(6), scale)), to=6), bias_shape)
    sums = g("Add", g("ConvInteger", x, codes(g, np.uint8, 6, 3, 1, 1), zero, np.uint8(120)), bias)
    y = g("Mul", g("Cast", sums, to=1), scale)
    steps = native_steps(g, g("Mul", y, g("Sigmoid", y)))
    assert {"Add", "Swish"}.isdisjoint(steps) == is_fused


def test_channels_last_quantized_operators_need_no_transposition():
    g = Graph()
    grid = np.float32(0.05), np.uint8(120)
    weights = codes(g, np.int8, 8, 4, 3, 3), np.float32(0.002), np.int8(0)
    x = g(
        "QLinearConv",
        g.input(codes(g, np.uint8, 1, 9, 8, 4)),
        *grid,
        *weights,
        *grid,
        channels_last=1,
        **MICROSOFT,
    )
    y = g("NhwcMaxPool", x, kernel_shape=[2, 2], **MICROSOFT)
    g.check(y, steps=["ChannelsLastQuantizedConv", "ChannelsLastQuantizedMaxPool"])


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("QLinearSoftmax", {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "channels_last": 1}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
    ],
)
def test_qlinear_operators(op_type, attributes):
    g = Graph()
    inputs = g.input(codes(g, np.uint8, 2, 4, 5, 3)), 0.05, np.uint8(120), 0.0171, np.uint8(7)
    native_steps(g, g(op_type, *inputs, **attributes, **MICROSOFT))


def test_qlinear_concat_and_where():
    g = Graph()
    a, b = ((g.input(codes(g, np.uint8, 4, 5)), scale, np.uint8(120)) for scale in (0.05, 0.031))
    joined = g("QLinearConcat", 0.0471, np.uint8(99), *a, *b, axis=1, **MICROSOFT)
    chosen = g("QLinearWhere", g.input(g.normal(4, 5) > 0), *a, *b, 0.0471, np.uint8(99), **MICROSOFT)
    native_steps(g, joined, chosen)


@pytest.mark.parametrize("depth", [64, 96])
def test_bnb4_products_stay_in_four_bits_and_merge(depth):
    g = Graph()
    x, outputs = g.input((7, depth)), []
    for _ in range(2):
        weights = codes(g, np.uint8, depth * 10), np.abs(g.normal(depth * 20 // 64))
        product = g("MatMulBnb4", x, *weights, K=depth, N=20, block_size=64, quant_type=1, **MICROSOFT)
        outputs.append(g("Relu", g("Add", product, g.normal(20))))
    g.check(*outputs, steps=["LowBitLinear"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_mixtures_of_experts_run_natively(dtype):
    g = Graph()
    x, logits = (g.input(g.normal(9, width).astype(dtype)) for width in (32, 4))
    scales = (np.abs(g.normal(4, 32)) / 40).astype(dtype)
    layers = codes(g, np.uint8, 4, 32, 16), scales, None, codes(g, np.uint8, 4, 32, 16), scales
    floats = (g.normal(4, 32, 32) / 6).astype(dtype)
    outputs = (
        g("QMoE", x, logits, *layers, k=2, **MICROSOFT),
        g("MoE", x, logits, floats, None, floats, **MICROSOFT),
    )
    native_steps(g, *outputs, tolerance=2e-5 if dtype is np.float32 else 1e-3)


def test_a_quantized_lstm_does_not_depend_on_the_threads():
    g = Graph()
    weights = codes(g, np.int8, 1, 16, 256), codes(g, np.int8, 1, 64, 256)
    grid = np.float32([0.002]), np.int8([0])
    y = g("DynamicQuantizeLSTM", g.input((6, 16, 16)), *weights, *[None] * 5, *grid, *grid, **MICROSOFT)
    sessions = [g.session(y, threads=threads) for threads in (1, 2)]
    assert [(step.op_type, step.native) for step in sessions[0].explain()] == [("DynamicQuantizeLSTM", True)]
    np.testing.assert_array_equal(*(session.run(None, g.feeds)[0] for session in sessions))


@pytest.mark.parametrize(("dtype", "low"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_an_embedding_table_of_four_bit_elements(dtype, low, has_zero_points):
    g = Graph()
    table, zeros = (g.random.integers(low, low + 16, (5, width)).astype(dtype) for width in (40, 3))
    inputs = table, g.input(np.int64([[4, 0], [-1, 2]])), g.normal(5, 3), zeros if has_zero_points else None
    g.check(g("GatherBlockQuantized", *inputs, block_size=16, **MICROSOFT), steps=["GatherBlockQuantized"])
