import numpy as np
import pytest
from graph_builder import SPECIAL, Graph

import onnx_light

UNARY = (
    "Abs Neg Relu LeakyRelu HardSigmoid HardSwish Floor Ceil Round Exp Log Sqrt Reciprocal Erf Tanh Sigmoid "
    "Softplus Gelu Swish Sin Cos"
)
BINARY = ["Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Pow", "PRelu"]
BROADCASTS = [
    ((), ()),
    ((37,), ()),
    ((1,), (37,)),
    ((5, 3), (3,)),
    ((700, 3), (700, 1)),
    ((3, 1, 600), (4, 1)),
    ((2, 3, 4, 5), (3, 1, 5)),
    ((300, 131), (131,)),
    ((257, 1), (1, 259)),
    ((0, 4), (1, 4)),
]


def compare(g, y, feeds_list):
    ours, plain = g.session(y), g.session(y, libraries=["onnx_light"], optimize=False)
    assert [step.library for step in ours.explain()] == ["onnx_light_cpu"]
    for feeds in feeds_list:
        (got,), (wanted,) = ours.run(None, feeds), plain.run(None, feeds)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("op_type", UNARY.split())
def test_unary_at_every_length_with_special_values_everywhere(op_type):
    g = Graph(opset=24)
    y = g(op_type, g.input((1,), ["n"]))
    arrays = [g.normal(n, scale=3) for n in [*range(70), 1023, 70_001]]
    arrays += [np.resize(np.roll(SPECIAL, shift), n) for n in (5, 35, 83) for shift in range(len(SPECIAL))]
    compare(g, y, [{"x0": x} for x in arrays])


@pytest.mark.parametrize("op_type", ["Floor", "Ceil", "Round", "Abs", "Neg"])
def test_rounding_is_exact_and_keeps_the_sign_of_zero(op_type):
    x = np.array(
        [-2.5, -1.5, -0.5, -0.2, -0.0, 0.0, 0.2, 0.5, 1.5, 2.5, 8388607.5, -8388607.5, 8388609, 1e20],
        np.float32,
    )
    g = Graph()
    (got,) = g.session(g(op_type, g.input(x))).run(None, g.feeds)
    wanted = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Abs": np.abs, "Neg": np.negative}[
        op_type
    ](x)
    assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("op_type", BINARY)
def test_binary_broadcasts(op_type):
    for a, b in BROADCASTS:
        if op_type != "PRelu" or np.broadcast_shapes(a, b) == a:
            g = Graph()
            compare(g, g(op_type, g.input(a), g.input(b)), [g.feeds])


@pytest.mark.parametrize("op_type", BINARY)
def test_binary_special_values(op_type):
    g = Graph()
    a, b = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    compare(g, g(op_type, g.input(a), g.input(b)), [g.feeds])


@pytest.mark.parametrize("count", [1, 3, 8])
def test_variadic(count):
    g = Graph()
    compare(g, g("Max", *(g.input((4, 9) if i % 2 else (9,)) for i in range(count))), [g.feeds])


@pytest.mark.parametrize("bounds", [(), (-0.5,), (None, 0.5), (-0.5, 0.5), (1.0, -1.0)])
def test_clip(bounds):
    g = Graph()
    given = [None if bound is None else g.input(np.array(bound, np.float32)) for bound in bounds]
    compare(g, g("Clip", g.input(np.resize(SPECIAL, 43)), *given), [g.feeds])


@pytest.mark.parametrize("size", [0, 1, 31, 65, 300_001])
def test_not(size):
    g = Graph()
    x = g.normal(size) > 0
    g.check(g("Not", g.input(x)), steps=["Not"], expected=[~x], tolerance=0)


def test_a_chain_is_one_step_and_rounds_like_its_nodes():
    for shapes in [*BROADCASTS, ((4_000_003,), (4_000_003,))]:  # the last one streams past the caches
        g = Graph()
        a, b = map(g.input, shapes)
        shared = g("Mul", a, b)
        y = g("Sub", g("Mul", g("Add", shared, a), g("Abs", shared)), g("Relu", g("Div", shared, 3.0)))
        g.check(y, steps=["Elementwise"], tolerance=0)


def test_a_chain_stops_at_values_that_others_read_and_at_its_limits():
    g = Graph()
    inner = y = g("Tanh", g("Neg", g.input((5, 7))))
    for _ in range(60):
        y = g("Add", y, g.input((7,)))
    assert set(g.check(y, inner)) == {"Elementwise"}


def test_shapes_that_do_not_broadcast_are_an_error():
    g = Graph()
    session = g.session(g("Add", g.input((3,), ["a"]), g.input((4,), ["b"])))
    with pytest.raises(onnx_light.OnnxLightError, match=r"Add.*\[3\] and \[4\] do not broadcast"):
        session.run(None, g.feeds)


def test_float16_nodes_run_in_float_but_a_cast_still_rounds():
    g = Graph()
    x = g.normal(50, scale=100)
    y = g("Mul", g("Add", g("Cast", g.input(x), to=10), np.float16(0.25)), np.float16(0.5))
    wanted = ((x.astype(np.float16).astype(np.float32) + 0.25) * 0.5).astype(np.float16)
    g.check(y, steps=["Elementwise"], expected=[wanted], tolerance=0)
