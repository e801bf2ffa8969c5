"""Where a cast rounds and saturates."""

import ml_dtypes
import numpy as np
import pytest
from formulas import F
from model_builder import f32, normal
from operator_helpers import assert_same, call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(("code", "narrow"), [(3, np.int8), (6, np.int32), (9, bool), (10, np.float16)])
def test_casting_down_and_back_loses_precision(check, code, narrow):
    x = normal(41) * 20
    body = f"n = Cast <to = {code}> (x)  y = Cast <to = 1> (n)  b = Cast <to = 9> (n)"
    check(body, {"x": x}, rtol=0, atol=0, y=x.astype(narrow).astype(F), b=x.astype(narrow) != 0)


def test_cast_from_double_rounds_once():
    just_above_a_tie = np.array([1 + 2**-8 + 2**-40])
    assert call("Cast", just_above_a_tie, to=16).run()[0].astype(float) == 1 + 2**-7


@pytest.mark.parametrize(("opset", "expected"), [(23, np.nan), (24, 240)])
def test_infinity_saturates_in_unsigned_zero_floats_from_opset_24(opset, expected):
    y = f32(expected, -240).astype(ml_dtypes.float8_e4m3fnuz)
    assert_same(call("Cast", f32(np.inf, -1e9), to=18).run(opset), [y])
