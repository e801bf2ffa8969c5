from functools import partial

import ml_dtypes
import numpy as np
import pytest
from single_node import Constant, SingleNode, floats, integers

microsoft = partial(SingleNode, "com.microsoft")
EIGHT_BITS = [np.uint8, np.int8]


def scales(*shape, dtype=np.float32):
    return ((np.abs(floats(*shape, seed=7)) + 0.5) / 64).astype(dtype)


def quantized(dtype, *shape, seed=0):
    """A tensor with its scale and zero point."""
    middle = np.iinfo(dtype).min + 128
    return [integers(dtype, *shape, seed=seed), np.float32(0.0313 + seed / 71), dtype(middle - 5 + 7 * seed)]


def output(dtype, scale=0.0471):
    return [np.float32(scale), dtype(np.iinfo(dtype).min + 117)]


def weights(dtype, *shape):
    """Signed ones keep to 7 bits, since onnxruntime's sums saturate on processors without VNNI."""
    return Constant(integers(dtype, *shape, **({"low": -64, "high": 64} if dtype == np.int8 else {})))


def nbits(a, columns, bits=4, block=32, zeros=None, g_idx=None, bias=None, **attributes):
    depth = a.shape[-1]
    count = -(-depth // block)
    zero_points = {
        None: None,
        "packed": integers(np.uint8, columns, -(-count * bits // 8)),
        "flat": integers(np.uint8, columns * -(-count * bits // 8)),
        "float": floats(columns, count, dtype=a.dtype) + 2 ** (bits - 1),
    }[zeros]
    stored = [integers(np.uint8, columns, count, block * bits // 8), scales(columns, count, dtype=a.dtype)]
    stored = [None if x is None else Constant(x) for x in (*stored, zero_points, g_idx, bias)]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block} | attributes
    return microsoft("MatMulNBits", [a, *stored], **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed", "flat"])
@pytest.mark.parametrize(("shape", "block"), [((1, 96), 32), ((2, 3, 70), 16), ((5, 256), 128)])
def test_matmul_nbits(bits, zeros, shape, block):
    nbits(floats(*shape) / 2**bits, 19, bits, block, zeros, bias=floats(19)).matches_onnxruntime()


@pytest.mark.parametrize("zeros", [None, "float"])
def test_matmul_nbits_with_reordered_groups(zeros):
    g_idx = np.random.default_rng(0).permutation(np.arange(96, dtype=np.int32) // 32)
    nbits(floats(3, 96), 8, zeros=zeros, g_idx=g_idx).matches_onnxruntime()


def test_matmul_nbits_with_groups_and_packed_zero_points():
    # onnxruntime overlooks packed zero points once it is given g_idx, so it runs without.
    node = partial(nbits, floats(3, 96), 8, zeros="packed")
    node(g_idx=np.arange(96, dtype=np.int32) // 32).gives(*node().peer())


def test_matmul_nbits_with_float_zero_points():
    nbits(floats(3, 96), 8, zeros="float").matches_onnxruntime()


def test_matmul_nbits_of_several_panels():
    nbits(floats(2, 512) / 8, 1100).matches_onnxruntime()


def test_matmul_nbits_float16():
    nbits(floats(3, 96, dtype=np.float16), 8).matches_onnxruntime(rtol=4e-3, atol=4e-3)


def test_matmul_nbits_without_weights():
    inputs = [floats(2, 32), np.empty((0, 1, 16), np.uint8), floats(0, 1), None, None, floats(3)]
    microsoft("MatMulNBits", inputs, K=32, N=3, block_size=32).gives(np.tile(floats(3), (2, 1)))


def test_matmul_nbits_checks_its_operands():
    a = floats(2, 64)
    nbits(a, 8, K=32).fails("K = 32")
    nbits(a, 8, N=9).fails("B must have")
    nbits(a, 8, block_size=24).fails("power of two")
    nbits(a, 8, weight_prepacked=1).fails("weight_prepacked is not supported")
    nbits(a, 8, g_idx=np.full(64, 2, np.int32)).fails("g_idx")


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("indices", [np.int64([[0, -1], [4, 4]]), np.int32([4, 2, -5])])
def test_gather_block_quantized(bits, zeros, indices):
    zero_points = Constant(integers(np.uint8, 5, -(-3 * bits // 8))) if zeros else None
    inputs = [Constant(integers(np.uint8, 5, 12 * bits)), indices, Constant(scales(5, 3)), zero_points]
    microsoft("GatherBlockQuantized", inputs, bits=bits, block_size=32).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4])
@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_gather_block_quantized_refuses_an_index_out_of_range(dtype, index):
    data = Constant(np.ones((5, 16 if dtype == np.uint8 else 32), dtype))
    inputs = [data, np.int64([0, index]), Constant(scales(5, 1))]
    microsoft("GatherBlockQuantized", inputs, block_size=32).fails(rf"must lie in \[-5, 4\], got {index}")


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (1, 1), (-1, 1), (1, 0)])
def test_gather_block_quantized_on_any_axes(dtype, zeros, gather_axis, quantize_axis):
    shape = [3, 20, 18]
    data = Constant(integers(np.int8, *shape, low=-8, high=8).astype(dtype))
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    zero_points = Constant(integers(np.int8, *shape, low=-8, high=8).astype(dtype)) if zeros else None
    microsoft(
        "GatherBlockQuantized",
        [data, np.int64([[2, -1]]), Constant(scales(*shape, dtype=np.float16)), zero_points],
        block_size=16,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
    ).matches_onnxruntime()


def test_gather_block_quantized_float8_with_one_scale():
    data = Constant(floats(5, 20).astype(ml_dtypes.float8_e4m3fn))
    inputs = [data, np.int64([3, 0]), Constant(scales(1, 1))]
    microsoft("GatherBlockQuantized", inputs, block_size=0).matches_onnxruntime()


@pytest.mark.parametrize("dtype", EIGHT_BITS)
@pytest.mark.parametrize("columns", [(), (5,)])
@pytest.mark.parametrize("optional", [False, True])
def test_integer_products_to_float(dtype, columns, optional):
    b, b_scale = weights(dtype, 24, 5), Constant(scales(*columns))
    b_zero = Constant(integers(dtype, *columns, low=0, high=20))
    rest = [b_zero, Constant(floats(5))] if optional else []
    microsoft("DynamicQuantizeMatMul", [floats(2, 3, 24), b, b_scale, *rest]).matches_onnxruntime()
    a, a_scale, a_zero = quantized(np.uint8, 2, 3, 24)
    inputs = [a, b, a_scale, b_scale, a_zero if optional else None, *rest]
    microsoft("MatMulIntegerToFloat", inputs).matches_onnxruntime()


def test_integer_sums_do_not_saturate():
    a, b = np.full((2, 64), 255, np.uint8), Constant(np.full((64, 3), -128, np.int8))
    node = microsoft("MatMulIntegerToFloat", [a, b, np.float32(1), np.float32(1)])
    node.gives(np.full((2, 3), -255 * 128 * 64, np.float32), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", EIGHT_BITS)
@pytest.mark.parametrize("columns", [(), (5,)])
@pytest.mark.parametrize("transpose", [0, 1])
def test_qgemm(dtype, columns, transpose):
    inputs = quantized(dtype, *((24, 3) if transpose else (3, 24)))
    inputs += [weights(dtype, *((5, 24) if transpose else (24, 5))), scales(*columns)]
    inputs += [
        np.full(columns, 120 if dtype == np.uint8 else 0, dtype),
        integers(np.int32, 5, low=-999, high=999),
    ]
    node = partial(microsoft, "QGemm", alpha=0.7, transA=transpose, transB=transpose)
    node(inputs).matches_onnxruntime()
    node(inputs + output(dtype, 0.213)).matches_onnxruntime()


@pytest.mark.parametrize("past", [None, floats(2, 2, 2, 4, 4)])
def test_quantized_attention(past):
    x, x_scale, x_zero = quantized(np.uint8, 2, 3, 8)
    inputs = [
        x,
        weights(np.int8, 8, 24),
        floats(24),
        x_scale,
        scales(24) / 4,
        np.int32([3, 2]),
        x_zero,
        None,
        past,
    ]
    microsoft("QAttention", inputs, outputs=2, num_heads=2, unidirectional=1).matches_onnxruntime()


@pytest.mark.parametrize("dtype", EIGHT_BITS)
@pytest.mark.parametrize("segments", [False, True])
def test_quantized_embed_layer_norm(dtype, segments):
    ids = integers(np.int32, 2, 4, low=0, high=9)
    stored = [
        quantized(dtype, *shape, seed=i) for i, shape in enumerate([(9, 8), (6, 8), (2, 8), (8,), (8,)])
    ]
    stored[2] = stored[2] if segments else [None] * 3
    tensors, steps, zeros = zip(*stored, strict=True)
    inputs = [
        ids,
        ids % 2 if segments else None,
        *tensors,
        np.int32([[1, 1, 1, 0], [1, 0, 0, 0]]),
        *steps,
        *zeros,
    ]
    microsoft("QEmbedLayerNormalization", inputs, outputs=2).matches_onnxruntime()


@pytest.mark.parametrize("dtype", EIGHT_BITS)
class TestQLinear:
    @pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
    @pytest.mark.parametrize("shape", [(2, 3, 9), (3, 1), ()])
    def test_binary(self, dtype, op_type, shape):
        inputs = quantized(dtype, 2, 3, 9) + quantized(dtype, *shape, seed=1) + output(dtype)
        microsoft(op_type, inputs).matches_onnxruntime()
        zeroed = [dtype(0) if i in (2, 5, 7) else x for i, x in enumerate(inputs)]
        omitted = [None if i in (2, 5) else x for i, x in enumerate(inputs[:7])]
        microsoft(op_type, omitted).gives(*microsoft(op_type, zeroed).peer())

    def test_activations(self, dtype):
        x = [np.arange(256).astype(dtype), *quantized(dtype)[1:]]
        microsoft("QLinearSigmoid", x + output(dtype, 0.005)).matches_onnxruntime()
        microsoft("QLinearLeakyRelu", x + output(dtype), alpha=0.3).matches_onnxruntime()

    @pytest.mark.parametrize("opset", [11, 13])
    @pytest.mark.parametrize("axis", [1, -1])
    def test_softmax(self, dtype, opset, axis):
        inputs = [*quantized(dtype, 2, 3, 5), np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
        microsoft("QLinearSoftmax", inputs, opset=opset, axis=axis).matches_onnxruntime()

    @pytest.mark.parametrize("channels_last", [0, 1])
    def test_pooling(self, dtype, channels_last):
        node = partial(
            microsoft,
            inputs=quantized(dtype, 2, 5, 6, 7) + output(dtype, 0.0173),
            channels_last=channels_last,
        )
        node("QLinearGlobalAveragePool").matches_onnxruntime()
        for window in (
            {"strides": [2, 2], "ceil_mode": 1},
            {"pads": [1, 1, 0, 1]},
            {"pads": [1, 1, 1, 1], "count_include_pad": 1},
            {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        ):
            node("QLinearAveragePool", kernel_shape=[3, 2], **window).matches_onnxruntime()

    def test_concat(self, dtype):
        parts = quantized(dtype, 2, 3, 4) + quantized(dtype, 2, 1, 4, seed=1)
        microsoft("QLinearConcat", output(dtype) + parts, axis=-2).matches_onnxruntime()

    def test_where(self, dtype):
        branches = quantized(dtype, 2, 3, 4) + quantized(dtype, 4, seed=1)
        microsoft("QLinearWhere", [floats(3, 1) > 0, *branches, *output(dtype)]).matches_onnxruntime()

    def test_a_scale_must_be_one_number(self, dtype):
        x, _, zero = quantized(dtype, 2, 3)
        microsoft("QLinearSigmoid", [x, scales(3), zero, *output(dtype)]).fails("one element")


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(("shape", "axis"), [((), None), ((4,), -1), ((3,), 1)])
def test_quantize_and_dequantize(dtype, shape, axis):
    parameters = [scales(*shape), integers(dtype, *shape)]
    microsoft("QuantizeLinear", [floats(2, 3, 4), *parameters], axis=axis).matches_onnxruntime()
    microsoft("DequantizeLinear", [integers(dtype, 2, 3, 4), *parameters], axis=axis).matches_onnxruntime()
