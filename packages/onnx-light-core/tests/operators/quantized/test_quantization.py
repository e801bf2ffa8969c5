"""Rounding, saturation and packed formats."""

import numpy as np
import onnx
import pytest
from formulas import INF, F
from model_builder import f32
from operator_helpers import assert_same, call, integers

from onnx_light._builtin.operators.quantized import gguf


@pytest.mark.parametrize("zero", [np.int8(-3), np.uint8(5), np.int16(1)], ids=repr)
def test_quantization_rounds_ties_to_even_and_saturates(check, zero):
    x = f32(*np.arange(-20, 20) + 0.5, 3e9, -3e9, 1e30, INF, -INF) / 2
    limits = np.iinfo(zero.dtype)
    y = np.clip(np.rint(x.astype(np.float64) * 2) + zero, limits.min, limits.max).astype(zero.dtype)
    check("y = QuantizeLinear (x, scale, zero)", {"x": x}, {"scale": F(0.5), "zero": zero}, opset=21, y=y)


def test_eight_bit_products_do_not_saturate(check):
    a, b = integers(250, 256, 5, 70, dtype=np.uint8), np.tile(np.int8([127, -128, 126]), (70, 6))
    check("y = MatMulInteger (a, b)", {"a": a}, {"b": b}, y=a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="this onnx lacks the operator")
@pytest.mark.parametrize("name", gguf._FORMATS)
def test_packed_formats_agree_with_onnx(name):
    from onnx.reference import ReferenceEvaluator

    elements, size, _ = gguf._FORMATS[name]
    sample = call(
        "DequantizePacked",
        integers(0, 256, 600 * size, dtype=np.uint8),
        format=name,
        shape=[300, 2 * elements],
    )
    model, feeds = sample.model(29)
    with np.errstate(all="ignore"):
        assert_same(sample.run(), ReferenceEvaluator(model).run(None, feeds), 0, 0)
