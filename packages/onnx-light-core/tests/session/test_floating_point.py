"""Results do not depend on the floating-point mode of the thread that loads or runs."""

import ctypes
import platform
import struct
from contextlib import contextmanager

import numpy as np
import pytest
from model_builder import normal, parse

import onnx_light

# For glibc's fenv_t: the offset of the control register, and its bits that flush denormals. Then FE_UPWARD.
LAYOUTS = {"x86_64": (28, 0x8040, 0x800), "aarch64": (0, 1 << 24, 0x400000)}
pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or platform.machine() not in LAYOUTS, reason="it edits glibc's fenv_t"
)

GRAPH = """g (float[n] x, float[1] listed) => (native, python, folded, rounded) {
    native = Mul(x, third)
    python = my.Third(x)
    folded = Mul(w, third)
    rounded = Identity(listed)
}"""
TINY = np.float32(1e-39)
X = np.concatenate([normal(200_000), np.full(200_000, TINY)])[np.random.default_rng(0).permutation(400_000)]
MODEL = parse(GRAPH, {"": 21, "my": 1}, {"third": np.float32(1 / 3), "w": X[:100]})
THIRD = onnx_light.kernel("Third", "my")(lambda x: x / np.float32(3))


@contextmanager
def mode(flush, upward):
    libm, (offset, flush_bits, fe_upward) = ctypes.CDLL("libm.so.6"), LAYOUTS[platform.machine()]
    saved, changed = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
    libm.fegetenv(saved)
    libm.fesetround(fe_upward if upward else 0)
    libm.fegetenv(changed)
    (control,) = struct.unpack_from("I", changed, offset)
    struct.pack_into("I", changed, offset, control | flush_bits if flush else control)
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


def bits(options=None):
    session = onnx_light.InferenceSession(MODEL, options, kernels=[THIRD], threads=3)
    return [output.tobytes() for output in session.run(None, {"x": X, "listed": [0.7]})]


@pytest.mark.parametrize(("flush", "upward"), [(True, False), (False, True)])
def test_the_callers_mode_has_no_effect_and_is_kept(flush, upward):
    expected, usual = bits(), THIRD(X).tobytes()
    with mode(flush, upward):
        own = THIRD(X).tobytes()
        assert bits() == expected
        assert THIRD(X).tobytes() == own != usual


def test_the_entry_that_asks_for_flushing_reaches_every_thread_and_no_other_session():
    expected, options = bits(), onnx_light.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for data in bits(options)[:3]:
        values = np.frombuffer(data, np.float32)
        assert np.array_equal(values == 0, X[: len(values)] == TINY)
    assert bits() == expected
