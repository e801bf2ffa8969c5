"""What all the NumPy kernels share: blocks of work, and the precision of sums."""

import ml_dtypes
import numpy as np
import pytest
from formulas import F
from model_builder import f32, i64
from operator_helpers import assert_same, call
from operator_samples import SAMPLES

from onnx_light._builtin.operators import _support


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = np.ones((4096, 2), dtype)
    assert call("ReduceSum", ones, i64(0)).run()[0].tolist() == [[4096, 4096]]
    assert call("CumSum", ones, np.int64(0)).run()[0][-1].tolist() == [4096, 4096]
    assert call("MatMul", ones.T, ones).run()[0].tolist() == [[4096, 4096]] * 2


@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool", "Resize"])
def test_working_in_blocks_changes_nothing(op_type, monkeypatch):
    whole = [sample.run() for sample in SAMPLES[op_type]]
    monkeypatch.setattr(_support, "BLOCK", 50)
    for sample, expected in zip(SAMPLES[op_type], whole, strict=True):
        assert_same(sample.run(), expected)


TERMS = 1 << 20
LONG = np.full(TERMS, 0.3, F)
ONES = np.ones(TERMS, F)


@pytest.mark.parametrize(
    "sample",
    [
        call("MatMul", LONG, ONES),
        call("MatMul", LONG[None], np.ones((TERMS, 2), F)),
        call("Gemm", LONG[:, None], np.ones((TERMS, 2), F), transA=1),
        call("Einsum", LONG, ONES, equation="i,i"),
        call("Einsum", np.stack([LONG, LONG], 1), equation="ij->j"),
        call("Einsum", np.stack([LONG, LONG], 1), equation="...j->j"),
        call("Conv", LONG[None, :, None], ONES[None, :, None]),
        call("ConvTranspose", LONG[None, :, None], ONES[:, None, None]),
        call("ScatterND", f32(0), np.zeros((TERMS, 1), np.int64), LONG, reduction="add"),
        call("ScatterElements", f32(0), np.zeros(TERMS, np.int64), LONG, reduction="add"),
    ],
    ids=lambda sample: sample.op_type,
)
def test_long_sums_are_blocked(sample):
    np.testing.assert_allclose(sample.run()[0], float(LONG[0]) * TERMS, rtol=2e-5)
