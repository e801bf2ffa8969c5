"""Reductions over empty axes, long axes and NaN."""

import numpy as np
import pytest
from formulas import INF, NAN, F
from model_builder import i64, normal
from operator_helpers import assert_same, call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


IDENTITIES = {
    "Sum": 0,
    "Mean": 0,
    "L1": 0,
    "L2": 0,
    "SumSquare": 0,
    "Prod": 1,
    "Max": -INF,
    "Min": INF,
    "LogSum": -INF,
    "LogSumExp": -INF,
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_reducing_an_empty_axis_gives_the_identity(check, name):
    body = f"y = Reduce{name} <keepdims = 0> (x, axes)"
    check(body, {"x": normal(3, 0, 2)}, {"axes": i64(1)}, y=np.full((3, 2), IDENTITIES[name], F))


def test_reducing_no_axes_still_applies_the_rest(check):
    x = normal(3, 5)
    expected = {
        "Sum": x,
        "Mean": x,
        "L1": abs(x),
        "L2": abs(x),
        "SumSquare": x * x,
        "LogSum": np.log(x),
        "LogSumExp": x,
    }
    check(
        " ".join(f"{name} = Reduce{name} <noop_with_empty_axes = 1> (x)" for name in expected),
        {"x": x},
        **expected,
    )


@pytest.mark.parametrize(
    ("shape", "axis"), [((2_500_000,), 0), ((800_000, 3), 0), ((2, 600_000, 2), 1)], ids=str
)
def test_long_sums_do_not_drift(check, shape, axis):
    each = np.full(shape[:axis] + shape[axis + 1 :], float(F(0.3)))
    body = "total = ReduceSum <keepdims = 0> (x, axes)  mean = ReduceMean <keepdims = 0> (x, axes)"
    check(
        body,
        {"x": np.full(shape, 0.3, F)},
        {"axes": i64(axis)},
        rtol=1e-4,
        total=each * shape[axis],
        mean=each,
    )


def test_nan_propagates_wherever_it_stands(check):
    x = np.where(np.eye(37, dtype=bool), NAN, normal(37, 37))
    body = """high = ReduceMax (x, axes)  low = ReduceMin (x, axes)  a = Max (x, zero)  b = Min (zero, x)"""
    column = np.full((37, 1), NAN)
    check(
        body,
        {"x": x},
        {"axes": i64(1), "zero": F(0)},
        high=column,
        low=column,
        a=np.maximum(x, 0),
        b=np.minimum(x, 0),
    )


def test_integer_means_do_not_overflow():
    x = i64([2**63 - 1, 2**63 - 3], [-(2**63), -(2**63) + 3])
    assert_same(call("ReduceMean", x, i64(1), keepdims=0).run(), [i64(2**63 - 2, -(2**63) + 2)])
    assert_same(
        call("ScatterND", x[0], i64([0]), x[0, 1:], reduction="mean").run(), [i64(2**63 - 2, 2**63 - 3)]
    )
