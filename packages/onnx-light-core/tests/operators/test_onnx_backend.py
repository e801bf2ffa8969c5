"""ONNX's own node tests, through `onnx_light.backend`, with and without the plugins."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from packaging.version import Version

import onnx_light
import onnx_light.backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases(None)

LIBRARIES = {"all": None, "built_in": ["onnx_light", "onnx_reference"]}

# The graphs of these cases cannot give their expected values. The keys are a case and its libraries.
UNPADDED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
EXPECTED_FAILURES = {
    (UNPADDED, "all"): "the node has no pads, yet the expected value counts some",
    (UNPADDED, "built_in"): "the node has no pads, yet the expected value counts some",
    ("test_attention_4d_causal_fp16_expanded", "built_in"): "with each node rounded, 2 of 192 values differ",
}

# Before onnx 1.24 some of these cases expected other values. They are skipped with such an onnx alone.
CORRECTED_CASES = re.compile(
    r"test_(adam_multiple|attention_.*qk_matmul_(bias|softcap).*|l2normalization_axis_0"
    r"|qlinearmatmul_.D_int8_.*|resize_downsample_scales_(linear|cubic)_align_corners"
    r"|maxunpool_export_with_output_shape"
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)
HAS_OLD_CASES = Version(onnx.__version__) < Version("1.24")
OLD_CASE = pytest.mark.skipif(HAS_OLD_CASES, reason="a later onnx has corrected its cases")


class WrongValue(Exception):
    """An expected failure excuses this alone, and not a case that fails to run."""


def parameters():
    for case in CASES:
        for name, libraries in LIBRARIES.items():
            marks = [OLD_CASE] if CORRECTED_CASES.fullmatch(case.name) else []
            if reason := EXPECTED_FAILURES.get((case.name, name)):
                marks.append(pytest.mark.xfail(reason=reason, raises=WrongValue, strict=True))
            yield pytest.param(case, libraries, id=f"{case.name.removeprefix('test_')}-{name}", marks=marks)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, np.generic):
        return np.asarray(value)
    return value


def compare(expected, actual, case):
    """Applies ONNX's comparison to each tensor. Its own walk through sequences fails on a scalar element."""
    if isinstance(expected, list):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for pair in zip(expected, actual, strict=True):
            compare(*pair, case)
    elif case.name.startswith("test_bernoulli"):
        # The expected values are one random draw, so only their form can be held to.
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert np.isin(actual, [0, 1]).all()
    else:
        try:
            Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)
        except AssertionError as error:
            raise WrongValue(error) from None


@pytest.mark.parametrize(("case", "libraries"), list(parameters()))
def test_node_case(case, libraries):
    prepared = onnx_light.backend.prepare(case.model, "CPU", libraries=libraries)
    assert "onnx_reference" not in [step.library for step in prepared.session.explain()]
    for inputs, expected in case.data_sets:
        compare(list(map(as_array, expected)), prepared.run(list(map(as_array, inputs))), case)


@OLD_CASE
def test_each_expected_failure_names_a_case():
    assert {name for name, _ in EXPECTED_FAILURES} <= {case.name for case in CASES}
