"""Activations and the softmax family, also spelled out as exporters write them."""

import math

import numpy as np
import pytest
from formulas import INF, F, exact_erf, softmax
from model_builder import f32, i64, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


GELU = "d = Div (x, root)  e = Erf (d)  a = Add (e, one)  m = Mul (x, a)  y = Mul (m, half)"


@pytest.mark.parametrize(("dtype", "tolerance"), [(F, 1e-5), (np.float16, 2e-3), (np.float64, 1e-14)])
def test_spelled_out_gelu_in_each_dtype_and_with_an_inner_output(check, dtype, tolerance):
    x = normal(3, 21).astype(dtype)
    constants = {"root": dtype(math.sqrt(2)), "one": dtype(1), "half": dtype(0.5)}
    e = exact_erf(x.astype(np.float64) / math.sqrt(2))
    for inner in ({}, {"e": e}):
        check(
            GELU, {"x": x}, constants, rtol=tolerance, atol=tolerance, dtype=dtype, y=x * (1 + e) / 2, **inner
        )


@pytest.mark.parametrize(("peak", "summed", "keep"), [(1, 1, 1), (0, 1, 1), (-1, 1, 1), (1, 1, 0)])
def test_spelled_out_log_softmax_and_its_near_misses(check, peak, summed, keep):
    x = normal(4, 4)
    body = f"""m = ReduceMax <axes = [{peak}]> (x)  s = Sub (x, m)  e = Exp (s)
        t = ReduceSum <keepdims = {keep}> (e, axes)  l = Log (t)  y = Sub (s, l)"""
    shifted = x - x.max(peak, keepdims=True)
    y = shifted - np.log(np.exp(shifted).sum(summed, keepdims=bool(keep)))
    check(body, {"x": x}, {"axes": i64(summed)}, opset=13, y=y, e=np.exp(shifted))


def test_softmax_of_extreme_rows(check):
    x = normal(5, 19) + f32([2e4], [-3e4], [0], [0], [0])
    x[2, ::2], x[3], x[4, 0] = -INF, -INF, 500
    shifted = x.astype(np.float64) - x.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    assert np.isnan(logs[3]).all()
    check("y = Softmax (x)  logs = LogSoftmax (x)", {"x": x}, y=softmax(x), logs=logs)


@pytest.mark.parametrize(("attribute", "axes"), [("", (1, 2)), ("<axis = 0>", (0, 1, 2)), ("<axis = -1>", 2)])
def test_softmax_flattens_before_opset_13(check, attribute, axes):
    x, body = normal(2, 3, 5), f"y = Softmax {attribute} (x)  logs = LogSoftmax {attribute} (x)"
    check(body, {"x": x}, opset=12, y=softmax(x, axes), logs=np.log(softmax(x, axes)))


def test_softplus_in_both_tails(check):
    x = f32(*np.linspace(-80, 120, 51), 1e30)
    check("y = Softplus (x)", {"x": x}, rtol=1e-4, atol=0, y=np.logaddexp(x.astype(np.float64), 0))
