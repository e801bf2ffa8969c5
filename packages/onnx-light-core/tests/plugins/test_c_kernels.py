"""`c_kernel`, with functions that ctypes makes callable from C."""

import ctypes

import numpy as np
import pytest
from plugin_support import Plugin, X, parse, run, unary

from onnx_light import InferenceSession, InputError, OnnxLightWarning, c_kernel
from onnx_light.testing import check_library

FLOATS, SIZE = ctypes.POINTER(ctypes.c_float), ctypes.c_int64
view = np.ctypeslib.as_array


@ctypes.CFUNCTYPE(None, FLOATS, FLOATS, SIZE)
def leaky(x, y, count):
    view(y, [count])[:] = np.maximum(view(x, [count]), view(x, [count]) * np.float32(0.1))


@ctypes.CFUNCTYPE(None, FLOATS, FLOATS, FLOATS, SIZE)
def subtract(a, b, y, count):
    with np.errstate(all="ignore"):
        view(y, [count])[:] = view(a, [count]) - view(b, [count])


@ctypes.CFUNCTYPE(None, FLOATS, FLOATS, SIZE, SIZE)
def hardmax(x, y, rows, width):
    view(y, [rows, width])[:] = np.arange(width) == view(x, [rows, width]).argmax(axis=1)[:, None]


def test_functions_of_elements_and_of_rows_pass_check():
    check_library(
        Plugin(
            c_kernel("Sub", subtract, inputs=2, since=7), c_kernel("Hardmax", hardmax, rows=True, since=13)
        )
    )


def test_a_large_broadcast_is_split_among_threads():
    model = parse("g (float[N, 1] a, float[M] b) => (float[N, M] y) { y = Sub(a, b) }")
    session = InferenceSession(model, kernels=[c_kernel("Sub", subtract, inputs=2)], threads=2)
    a, b = np.arange(301, dtype=np.float32)[:, None], np.arange(1003, dtype=np.float32)
    assert [(step.library, step.native) for step in session.explain()] == [("session", True)]
    np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a - b)


def test_it_takes_only_the_attributes_that_it_computes():
    kernels = [c_kernel("LeakyRelu", leaky, attributes={"alpha": 0.1})]
    session = InferenceSession(unary("LeakyRelu<alpha = 0.1>"), kernels=kernels)
    assert session.explain()[0].library == "session"
    assert run(session) == pytest.approx([-0.2, -0.1, 3])
    with pytest.warns(OnnxLightWarning, match="it computes alpha=0.1"):
        assert run(InferenceSession(unary("LeakyRelu"), kernels=kernels), X) == pytest.approx(
            [-0.02, -0.01, 3]
        )


@pytest.mark.parametrize("function", [0, None, True, "exp", print])
def test_what_is_no_function_pointer_is_refused(function):
    with pytest.raises(InputError, match="expected a Numba cfunc"):
        c_kernel("Neg", function)
