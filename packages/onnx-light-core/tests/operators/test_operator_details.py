"""What neither ONNX's conformance cases nor onnxruntime pin down."""

import math

import ml_dtypes
import numpy as np
import pytest
from operator_helpers import assert_same, call, f32, i64, integers, normal
from operator_samples import SAMPLES

from onnx_light._builtin.operators import _support
from onnx_light._builtin.operators.quantized import gguf


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_three_units_in_the_last_place(dtype):
    x = np.concatenate([np.linspace(-7, 7, 100_001), np.geomspace(1e-30, 1, 5000)]).astype(dtype)
    exact = np.vectorize(math.erf)(x.astype(np.float64))
    assert (np.abs(call("Erf", x).run()[0] - exact) <= 3 * np.spacing(np.abs(exact).astype(dtype))).all()


def test_cast_from_double_rounds_once():
    just_above_a_tie = np.array([1 + 2**-8 + 2**-40])
    assert call("Cast", just_above_a_tie, to=16).run()[0].astype(float) == 1 + 2**-7


@pytest.mark.parametrize(("opset", "expected"), [(23, np.nan), (24, 240)])
def test_infinity_saturates_in_unsigned_zero_floats_from_opset_24(opset, expected):
    y = f32(expected, -240).astype(ml_dtypes.float8_e4m3fnuz)
    assert_same(call("Cast", f32(np.inf, -1e9), to=18).run(opset), [y])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = np.ones((4096, 2), dtype)
    assert call("ReduceSum", ones, i64(0)).run()[0].tolist() == [[4096, 4096]]
    assert call("CumSum", ones, np.int64(0)).run()[0][-1].tolist() == [4096, 4096]
    assert call("MatMul", ones.T, ones).run()[0].tolist() == [[4096, 4096]] * 2


def test_integer_means_do_not_overflow():
    x = i64([2**63 - 1, 2**63 - 3], [-(2**63), -(2**63) + 3])
    assert_same(call("ReduceMean", x, i64(1), keepdims=0).run(), [i64(2**63 - 2, -(2**63) + 2)])
    assert_same(
        call("ScatterND", x[0], i64([0]), x[0, 1:], reduction="mean").run(), [i64(2**63 - 2, 2**63 - 3)]
    )


def test_group_normalization_18_scales_whole_groups():
    x, scale, bias = normal(2, 6, 3), normal(2), normal(2, seed=1)
    expected = call("GroupNormalization", x, scale.repeat(3), bias.repeat(3), num_groups=2).run(21)
    assert_same(call("GroupNormalization", x, scale, bias, num_groups=2).run(18), expected)


def test_dropout_mask_has_the_input_dtype_before_opset_10():
    x = normal(3)
    assert_same(call("Dropout", x, outputs=2).run(9), [x, np.ones(3, np.float32)])
    assert_same(call("Dropout", x, outputs=2).run(10), [x, np.ones(3, bool)])


def test_top_k_counts_nan_as_largest():
    x = f32(1, np.nan, -np.inf, np.inf, -0.0, 0.0)
    assert call("TopK", x, i64(6), outputs=2).run()[1].tolist() == [1, 3, 0, 4, 5, 2]
    assert call("TopK", x, i64(6), largest=0, outputs=2).run()[1].tolist() == [2, 4, 5, 0, 3, 1]


@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool", "Resize"])
def test_working_in_blocks_changes_nothing(op_type, monkeypatch):
    whole = [sample.run() for sample in SAMPLES[op_type]]
    monkeypatch.setattr(_support, "BLOCK", 50)
    for sample, expected in zip(SAMPLES[op_type], whole, strict=True):
        assert_same(sample.run(), expected)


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


@pytest.mark.parametrize(
    ("sample", "mean", "deviation"),
    [
        (call("RandomNormal", shape=[20_000], mean=3.0, scale=2.0, seed=1.0), 3, 2),
        (call("RandomNormalLike", normal(20_000), mean=-1.0, seed=1.0), -1, 1),
        (call("RandomUniform", shape=[20_000], low=1.0, high=4.0, seed=1.0), 2.5, math.sqrt(0.75)),
        (call("RandomUniformLike", normal(20_000), seed=1.0), 0.5, math.sqrt(1 / 12)),
        (call("Bernoulli", np.full(20_000, 0.2, np.float32), seed=1.0), 0.2, 0.4),
        (call("Multinomial", f32([0, -np.inf, math.log(4)]), sample_size=20_000, seed=1.0), 1.6, 0.8),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_random_operators_follow_their_distribution(sample, mean, deviation):
    (y,) = sample.run()
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert_same(sample.run(), [y], 0, 0)
