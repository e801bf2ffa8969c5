from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pytest
from reduction_cases import EMPTY, FOLDS, POSITIONS, Reduction, values

from onnx_light import OnnxLightError

LIBRARY = "onnx_light"


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("op_type", FOLDS)
def test_every_set_of_axes(op_type, dtype):
    shape = (2, 3, 1, 2, 2) if np.dtype(dtype).kind == "i" else (3, 4, 1, 5, 301)
    x = values(op_type, shape, dtype)
    reduction = Reduction(LIBRARY, op_type, dtype, keepdims=int(dtype is np.float32))
    for count in range(6):
        for axes in combinations((0, 1, 2, -2, -1), count):
            reduction.check(x, axes, rtol=1e-12 if dtype is np.float64 else 2e-7)


@pytest.mark.parametrize("op_type", FOLDS)
def test_axes_as_an_attribute_and_no_axes(op_type):
    x = values(op_type, (3, 4, 5))
    Reduction(LIBRARY, op_type, opset=11, axes=[-1, 0]).check(x)
    Reduction(LIBRARY, op_type, opset=11, keepdims=0).check(x)
    Reduction(LIBRARY, op_type, noop_with_empty_axes=1, keepdims=0).check(x)
    Reduction(LIBRARY, op_type).check(np.array(2.5, np.float32))


@pytest.mark.parametrize("op_type", FOLDS)
def test_empty_sets_and_special_values(op_type):
    reduction = Reduction(LIBRARY, op_type)
    np.testing.assert_array_equal(
        reduction(np.zeros((2, 0, 3), np.float32), [1]), np.full((2, 1, 3), EMPTY[op_type])
    )
    assert reduction(np.zeros((2, 0, 3), np.float32), [2]).shape == (2, 0, 1)
    x = np.array(list(product([np.nan, np.inf, -np.inf, 0, 3, 1e30], repeat=3)), np.float32)
    reduction.check(x, [1])
    reduction.check(x.T.copy(), [0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("op_type", POSITIONS)
def test_positions_break_ties_and_prefer_nan(op_type, dtype):
    x = values(op_type, (7, 40, 300), dtype)
    if x.dtype.kind == "f":
        x[x == 8], x[0], x[1] = np.nan, -np.inf, np.inf
    for axis, last in product((0, 1, -1), (0, 1)):
        Reduction(LIBRARY, op_type, dtype, axis=axis, select_last_index=last, keepdims=last).check(x, rtol=0)


def test_integers_are_exact():
    edges = [2**63 - 1, -(2**63), 2**53 + 1, -1, 0, 5]
    rows = list(product(edges, repeat=3))
    x = np.array(rows, np.int64)

    def run(op_type):
        return Reduction(LIBRARY, op_type, np.int64, keepdims=0)(x, [1]).tolist()

    assert run("ReduceMean") == [int(Fraction(sum(row), 3)) for row in rows]
    assert run("ReduceSum") == x.sum(1).tolist()
    assert run("ReduceProd") == x.prod(1).tolist()
    assert run("ReduceMax") == [max(row) for row in rows]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-7), (np.float64, 1e-13)])
def test_long_sums_do_not_drift(dtype, rtol):
    x = np.full((1_000_001, 2), 0.1, dtype)
    for axes in ([0], [0, 1]):
        np.testing.assert_allclose(Reduction(LIBRARY, "ReduceMean", dtype)(x, axes), x[0, 0], rtol)


def test_bad_axes_are_errors():
    x = np.zeros((2, 0), np.float32)
    with pytest.raises(OnnxLightError, match="axis 2 is out of range for rank 2"):
        Reduction(LIBRARY, "ReduceSum")(x, [2])
    with pytest.raises(OnnxLightError, match="name an axis twice"):
        Reduction(LIBRARY, "ReduceSum")(x, [0, -2])
    with pytest.raises(OnnxLightError, match=r"axis 1 of shape \[2, 0\] is empty"):
        Reduction(LIBRARY, "ArgMax", axis=1)(x)
