"""Bad indices, axes, shapes and attributes get an error that names the cause, and promptly."""

import numpy as np
import pytest
from operator_helpers import NUMPY, assert_same, call, f32, i64, normal, strings
from operator_samples import SAMPLES

import onnx_light

X, IMAGE, HUGE = normal(2, 3), normal(1, 2, 4, 4), 2**31 - 1
F, I64 = np.float32, np.int64

BAD = [
    (call("Gather", X, i64(2)), r"must lie in \[-2, 1\], got 2"),
    (call("Gather", X, i64(0), axis=2), "axis 2 is out of range"),
    (call("GatherElements", X, i64([0, 0, 0, 0])), "reach beyond"),
    (call("GatherND", X, i64([0, -4])), "got -4"),
    (call("ScatterND", X, i64([0]), f32(1)), "updates must have shape"),
    (call("ScatterElements", X, i64([9]), f32([1])), "got 9"),
    (call("TensorScatter", normal(1, 3, 2), normal(1, 2, 2), i64(2)), "write_indices"),
    (call("Reshape", X, i64(4, -1)), "cannot reshape"),
    (call("Reshape", X, i64(-2, 3)), "negative"),
    (call("Squeeze", X, i64(0)), "must have length 1"),
    (call("Unsqueeze", X, i64(1, 1)), "twice"),
    (call("Transpose", X, perm=[0, 0]), "permutation"),
    (call("Split", X, i64(1, 2), outputs=2), "cannot split"),
    (call("Slice", X, i64(0), i64(1), i64(0), i64(0)), "step"),
    (call("Pad", X, i64(1, 1)), "expected 4 pads"),
    (call("Pad", X, i64(0, 0, HUGE, HUGE)), "memory"),
    (call("Expand", F(1), i64(HUGE, HUGE)), "memory"),
    (call("Tile", X, i64(HUGE, HUGE)), "memory"),
    (call("ConstantOfShape", i64(2, -1)), "negative"),
    (call("Range", I64(0), I64(5), I64(0)), "does not end"),
    (call("Range", I64(0), I64(2**62), I64(1)), "memory"),
    (call("OneHot", i64(0), I64(2**60), f32(0, 1)), "memory"),
    (call("Div", i64(1), i64(0)), "division by zero"),
    (call("MatMul", X, X), "cannot multiply"),
    (call("TopK", X, i64(4), outputs=2), "k must lie"),
    (call("ArgMax", normal(0, 2)), "empty"),
    (call("Cast", strings("one"), to=1), "cannot read"),
    (call("Conv", IMAGE, normal(1, 3, 1, 1)), "does not suit"),
    (call("Conv", IMAGE, normal(1, 2, 1, 1), strides=[0, 1]), "strides"),
    (call("Conv", IMAGE, normal(1, 2, 1, 1), pads=[HUGE] * 4), "memory"),
    (call("ConvTranspose", IMAGE, normal(2, 1, 1, 1), strides=[HUGE] * 2), "memory"),
    (call("MaxPool", IMAGE, kernel_shape=[9, 9]), "larger than"),
    (call("MaxUnpool", IMAGE, np.full(IMAGE.shape, 999), kernel_shape=[2, 2]), "got 999"),
    (call("Resize", IMAGE, None, f32(1, 1, 1e9, 1e9)), "memory"),
    (call("Resize", IMAGE, None, f32(1, 1, np.nan, 1)), "scales"),
    (call("RoiAlign", IMAGE, f32([0, 0, 1, 1]), i64(1)), "batch_indices"),
    (call("RoiAlign", IMAGE, f32([0, 0, np.inf, 1]), i64(0)), "finite"),
    (call("LayerNormalization", X, normal(2)), "does not broadcast"),
    (call("LSTM", normal(2, 1, 3), normal(1, 8, 2), normal(1, 8, 2), hidden_size=2), "W must have shape"),
    (call("RotaryEmbedding", IMAGE, normal(3, 2), normal(3, 2), i64([0, 1, 2, 3])), "position_ids"),
    (call("DFT", normal(1, 4, 1), I64(2**60)), "memory"),
    (call("RegexFullMatch", strings("a"), pattern="("), "pattern"),
]


@pytest.mark.parametrize(("bad", "cause"), BAD, ids=[bad.op_type for bad, _ in BAD])
def test_error_names_the_cause(bad, cause):
    with pytest.raises(onnx_light.OnnxLightError, match=cause):
        bad.run()
    with pytest.raises(onnx_light.OnnxLightError, match=bad.op_type):
        bad.run(settings={})


def test_huge_windows_cost_no_more_than_the_image():
    box = {"kernel_shape": [HUGE] * 2, "auto_pad": "SAME_UPPER"}
    everywhere = np.ones(IMAGE.shape, F)
    assert_same(call("MaxPool", IMAGE, **box).run(), [everywhere * IMAGE.max((2, 3), keepdims=True)])
    assert_same(call("AveragePool", IMAGE, **box).run(), [everywhere * IMAGE.mean((2, 3), keepdims=True)])
    squares = (IMAGE**2).sum(1, keepdims=True)
    assert_same(call("LRN", IMAGE, size=HUGE, alpha=float(HUGE), beta=1.0).run(), [IMAGE / (1 + squares)])


def damaged(sample):
    """The sample with one integer attribute or input made absurd, or with one input's rank changed."""
    for value in (-(2**62), 0, 2**62):
        for name, old in sample.attributes.items():
            if isinstance(old, int) or (isinstance(old, list) and isinstance(old[0], int)):
                new = value if isinstance(old, int) else [value] * len(old)
                yield sample._replace(attributes={**sample.attributes, name: new})
    for i, x in enumerate(sample.inputs):
        if x is not None:
            changes = [np.asarray(x.ravel()[0]), x[..., None][..., :0]] if x.size else []
            changes += [np.full_like(x, value) for value in (-(2**62), 2**62)] if x.dtype == I64 else []
            for new in changes:
                yield sample._replace(
                    inputs=[*sample.inputs[:i], new.astype(x.dtype), *sample.inputs[i + 1 :]]
                )


@pytest.mark.parametrize("settings", [NUMPY, {}], ids=["numpy", "all"])
@pytest.mark.parametrize("op_type", SAMPLES)
def test_damaged_calls_give_a_result_or_a_deliberate_error(op_type, settings):
    for bad in damaged(max(SAMPLES[op_type], key=lambda sample: len(sample.attributes) + len(sample.inputs))):
        try:
            assert len(bad.run(settings=settings)) == bad.outputs
        except onnx_light.OnnxLightError as error:
            accidents = IndexError, TypeError, ZeroDivisionError, OverflowError, MemoryError, KeyError
            assert not isinstance(error.__cause__, accidents), (bad.attributes, error)


def test_nested_repetition_in_a_pattern_does_not_hang():
    words = strings("a" * 200, "a" * 200 + "!")
    assert call("RegexFullMatch", words, pattern="([[:alpha:]]+)+").run()[0].tolist() == [True, False]
