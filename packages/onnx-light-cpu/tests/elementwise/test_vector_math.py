"""Each approximation keeps to the error that vec_math.h states."""

import math

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph

erf = np.vectorize(math.erf, otypes=[np.float64])


def run(op_type, x, **attributes):
    g = Graph()
    session = g.session(g(op_type, g.input(x), **attributes))
    assert [step.library for step in session.explain()] == ["onnx_light_cpu"]
    return session.run(None, g.feeds)[0]


def samples(low, high):
    """Evenly over the interval, and over all magnitudes."""
    bits = np.random.default_rng(0).integers(0, 2**32, 200_000, dtype=np.uint32).view(np.float32)
    x = np.concatenate(
        [np.linspace(max(low, -110), min(high, 110), 300_001, dtype=np.float32), bits[np.isfinite(bits)]]
    )
    return x[(x >= low) & (x <= high)]


@pytest.mark.parametrize(
    ("op_type", "exact", "low", "high"), [("Exp", np.exp, -110, 88.72), ("Log", np.log, 1e-45, 3.4e38)]
)
def test_within_two_units_in_the_last_place(op_type, exact, low, high):
    x = np.concatenate([samples(low, high), samples(0.5, 2)])
    wanted = exact(x.astype(np.float64))
    assert (np.abs(run(op_type, x) - wanted) / np.spacing(np.abs(wanted).astype(np.float32))).max() <= 2


@pytest.mark.parametrize(
    ("op_type", "exact", "low", "bound"),
    [
        ("Erf", erf, -3e38, 5e-7),
        ("Tanh", np.tanh, -3e38, 5e-7),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), -86.8, 4e-7),
        ("Elu", lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x), -3e38, 6e-7),
        ("Softplus", lambda x: np.logaddexp(0, x), -86.8, 6e-7),
    ],
)
def test_relative_error(op_type, exact, low, bound):
    x = np.concatenate([samples(low, 3e38), samples(-10, 10)])
    x = x[np.abs(x) > 1e-37]
    assert np.abs(run(op_type, x) / exact(x.astype(np.float64)) - 1).max() <= bound


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_error(approximate):
    x = np.concatenate([samples(-1e12, 1e12), samples(-6, 6)])
    x = x[np.abs(x) > 1e-37]
    wide = x.astype(np.float64)
    curve = (
        erf(wide / math.sqrt(2))
        if approximate == "none"
        else np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
    )
    assert np.abs((run("Gelu", x, approximate=approximate) - wide * (1 + curve) / 2) / wide).max() <= 3e-7


@pytest.mark.parametrize(("op_type", "start"), [("Erf", 3.92), ("Tanh", 9.02)])
def test_saturates_exactly(op_type, start):
    x = np.array([start + 0.001, 20, 1e30, np.inf], np.float32)
    np.testing.assert_array_equal(run(op_type, np.concatenate([x, -x])), [1] * 4 + [-1] * 4)


def test_float16_conversions_are_exact():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:-3]
    np.testing.assert_array_equal(run("Cast", halves, to=1), halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), SPECIAL, samples(-1e6, 1e6), [65519.9, 65520]],
        dtype=np.float32,
    )
    with np.errstate(over="ignore"):
        wanted = x.astype(np.float16)
    got = run("Cast", x, to=10)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(wanted))
