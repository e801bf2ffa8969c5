import math

import ml_dtypes
import numpy as np
import pytest

from onnx_light._tools.comparer import EXACT, ByDirection, ByElement, ByRow, difference, largest_error
from onnx_light._tools.tune.checking import Rounding

X = np.linspace(1, 2, 8, dtype=np.float32)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [
        (floats(1, 5), floats(1, 4), 0.25),
        (floats(-3.4e38, 5), floats(-3.4e38, 4), 0.25),
        (floats(0.5), floats(0), 0.5),
        (floats(math.nan, -math.inf, 2), floats(math.nan, -math.inf, 2), 0),
        (floats(math.nan), floats(1), math.inf),
        (floats(1), floats(math.nan), math.inf),
        (floats(math.inf), floats(-math.inf), math.inf),
        (floats(), floats(), 0),
        (floats(1), np.array([1.0]), math.inf),
        (floats(1), floats(1, 1), math.inf),
        (np.array([2**60 + 1]), np.array([2**60]), 2.0**-60),
        (np.array(["a"], object), np.array(["b"], object), math.inf),
        ([{"a": 1.0}], [{"a": 2.0}], 0.5),
        ([{"a": 1.0}], [{"b": 1.0}], math.inf),
        ([floats(1)], [], math.inf),
    ],
)
def test_the_largest_error(got, expected, error):
    assert largest_error(got, expected) == error


@pytest.mark.parametrize("tolerance", [ByElement(), ByRow(1e-3), ByDirection(0.98), Rounding()])
@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        ([X + 1e-5], [X], True),
        ([X[::-1]], [X], False),
        ([X * np.nan], [X], False),
        ([X * 0], [X], False),
        ([X], [X * 0], False),
        ([X[None]], [X], False),
        ([X.astype(float)], [X], False),
        ([np.array(1.0)], [np.array(-1.0)], False),
        ([], [X], False),
        ([None], [X], False),
        ([np.array([2**60])], [np.array([2**60 + 1])], False),
        ([[{"b": 0.1, "a": 0.9}]], [[{"a": 0.9, "b": 0.1}]], True),
        ([[{"a": 0.50000006}]], [[{"a": 0.5}]], True),
        ([[{"a": 0.1, "b": 0.9}]], [[{"a": 0.9, "b": 0.1}]], False),
        ([[{"a": 0.9, "c": 0.1}]], [[{"a": 0.9, "b": 0.1}]], False),
    ],
)
def test_every_tolerance(got, expected, agrees, tolerance):
    assert (difference(got, expected, tolerance) is None) == agrees


@pytest.mark.parametrize("tolerance", [ByElement(), ByRow(1e-3), Rounding()])
@pytest.mark.parametrize("large", [np.s_[0], np.s_[1, 0], np.s_[:, 0]])
def test_a_large_value_hides_no_error_elsewhere(tolerance, large):
    expected = np.tile(X, (3, 1))
    expected[large] = 1e7
    got = expected.copy()
    got[1, 5] += 0.1
    assert "1 of 24 values differ, the first at [1, 5]" in difference(got, expected, tolerance)


def test_a_sum_that_cancels_is_judged_by_its_neighbours():
    expected = np.tile(X, (8, 1))
    expected[0], expected[1, 0] = 0, 0
    assert not difference(expected + np.float32(1e-6), expected, ByRow(1e-5))
    assert difference(expected + np.float32(1e-6), expected, EXACT)


@pytest.mark.parametrize(("dtype", "level"), [(np.uint8, 1), (np.float32, 5)])
def test_only_a_few_quantized_values_may_be_rounded_the_other_way(dtype, level):
    expected = np.full((10, 100), 100, dtype)
    expected[-1] = 250

    def accepted(changed, levels, quantized):
        got = expected.copy()
        got[0, :changed] += levels * level
        return not difference(got, expected, ByRow(0.03, quantized))

    assert accepted(10, 1, True)
    assert not (accepted(11, 1, True) or accepted(1, 2, True) or accepted(1, 1, False))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_tuning_allows_rounding_and_nothing_else(dtype):
    x = np.array([1, 0.75, np.inf, np.nan], dtype)
    assert not difference(x + np.array([ml_dtypes.finfo(dtype).eps, 0, 0, 0], dtype), x, Rounding())
    for wrong in ([1.1, 0.75, np.inf, np.nan], [1, np.nan, np.inf, np.nan], [1, 0.75, 9, np.nan], [1, 0.75]):
        assert difference(np.array(wrong, dtype), x, Rounding())
