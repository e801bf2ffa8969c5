"""Element-wise operators on exact integers and special values."""

import math

import numpy as np
import pytest
from formulas import INF, NAN, exact_erf
from model_builder import f32, i64
from operator_helpers import call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_int64_is_exact(check):
    a = i64(*[2**53 + 1, -(2**60) - 3, 2**32, 2**31, 2**61 + 7] * 3)
    b = a + i64(*[-1, 1, -1, 2**32, 0] * 3)
    p, q = a.astype(object), b.astype(object)
    body = """plus = Add (a, b)  minus = Sub (a, b)  times = Mul (a, three)  over = Div (a, three)
        rest = Mod (a, three)
        less = Less (a, b)  same = Equal (a, b)  high = Max (a, b)  total = ReduceSum (a)  low = ReduceMin (b)
        mean = ReduceMean (a)"""
    expected = {
        "plus": p + q,
        "minus": p - q,
        "times": p * 3,
        "over": abs(p) // 3 * np.sign(p),
        "rest": p % 3,
        "high": list(map(max, p, q)),
        "total": [sum(p)],
        "low": [min(q)],
        "mean": [sum(p) // 15],
    }
    expected = {name: i64(*values) for name, values in expected.items()}
    check(body, {"a": a, "b": b}, {"three": np.int64(3)}, less=p < q, same=p == q, **expected)


def test_pow_keeps_signs_and_exact_integers(check):
    feeds = {
        "a": i64(3, -7, -1, 0, 2),
        "e": i64(39, 21, -3, 0, -1),
        "x": f32(-2, -2, -8, 0),
        "p": f32(3, -2, 0.5, 0),
    }
    check(
        "whole = Pow (a, e)  real = Pow (x, p)",
        feeds,
        whole=i64(3**39, -(7**21), -1, 1, 0),
        real=f32(-8, 0.25, NAN, 1),
    )


FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Erf": exact_erf,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("length", [1, 7, 19, 77])
def test_special_values_in_every_lane(check, length):
    x = np.resize(f32(NAN, INF, -INF, 95, -120, 0, 3e38, -3e38, 0.5), length)
    expected = {name: function(x.astype(np.float64)) for name, function in FUNCTIONS.items()}
    check(" ".join(f"{name} = {name} (x)" for name in FUNCTIONS), {"x": x}, atol=1e-6, **expected)


@pytest.mark.parametrize(
    ("name", "function"),
    [("Abs", np.abs), ("Neg", np.negative), ("Ceil", np.ceil), ("Floor", np.floor), ("Round", np.rint)],
)
def test_sign_of_zero(check, name, function):
    x = np.resize(f32(0.0, -0.0, 0.25, -0.25, -0.5), 43)
    check(f"t = {name} (x)  y = Reciprocal (t)", {"x": x}, y=1 / function(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_three_units_in_the_last_place(dtype):
    x = np.concatenate([np.linspace(-7, 7, 100_001), np.geomspace(1e-30, 1, 5000)]).astype(dtype)
    exact = np.vectorize(math.erf)(x.astype(np.float64))
    assert (np.abs(call("Erf", x).run()[0] - exact) <= 3 * np.spacing(np.abs(exact).astype(dtype))).all()
