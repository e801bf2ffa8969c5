import numpy as np
import pytest
from graph_builder import Graph

import onnx_light

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op_type, time=5, batch=3, hidden=19, *, full=True, fed=False, lengths=None, **attributes):
    g, width = Graph(), GATES[op_type] * hidden
    sides = 1 + (attributes.get("direction") == "bidirectional")
    order = slice(None, None, -1 if attributes.get("layout") else 1)
    weights = [g.normal(sides, width, depth, scale=depth**-0.5) for depth in (7, hidden)]
    inputs = [g.input((*(time, batch)[order], 7)), *(map(g.input, weights) if fed else weights)]
    if full:
        lengths = np.arange(batch)[::-1] % (time + 1) if lengths is None else lengths
        inputs += [g.normal(sides, 2 * width), g.input(np.int32(lengths))]
        inputs += [g.input((*(sides, batch)[order], hidden)) for _ in range(1 + (op_type == "LSTM"))]
        inputs += [g.normal(sides, 3 * hidden)] * (op_type == "LSTM")
    return g, g(op_type, *inputs, outputs=2 + (op_type == "LSTM"), hidden_size=hidden, **attributes)


def check(op_type, *sizes, threads=2, **options):
    g, outputs = layer(op_type, *sizes, **options)
    g.check(*outputs, steps=[op_type], threads=threads)


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("full", [False, True])
def test_directions_layouts_and_optional_inputs(op_type, direction, layout, full):
    check(op_type, 5, 9, direction=direction, layout=layout, full=full, fed=bool(layout))


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("sizes", [(0, 2, 3), (2, 0, 3), (1, 1, 1), (4, 1, 210), (4, 17, 67)])
@pytest.mark.parametrize(("direction", "threads"), [("forward", 1), ("forward", 2), ("bidirectional", 3)])
def test_sizes_and_threads(op_type, sizes, direction, threads):
    check(op_type, *sizes, direction=direction, threads=threads, lengths=[sizes[0]] * sizes[1])


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.5, "full": False}),
        ("GRU", {"clip": 0.5, "activations": ["Tanh", "Relu"]}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5, "input_forget": 1, "full": False}),
        ("LSTM", {"input_forget": 1, "activations": ["Tanh", "Relu", "Sigmoid"]}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Sigmoid"], "clip": 2.0}),
    ],
)
def test_attributes(op_type, attributes):
    check(op_type, 5, 7, **attributes)


@pytest.mark.parametrize("op_type", GATES)
def test_nan_stays_in_its_sequence_and_padding_is_not_read(op_type):
    g, outputs = layer(op_type, lengths=[5, 2, 5], direction="bidirectional")
    g.feeds["x0"][3, :2] = np.nan
    g.check(*outputs, steps=[op_type])


def test_other_activations_are_left_to_the_core():
    g, outputs = layer("RNN", activations=["Softsign"])
    assert [step.library for step in g.session(*outputs).explain()] == ["onnx_light"]


@pytest.mark.parametrize("length", [-1, 6])
def test_lengths_out_of_range(length):
    g, outputs = layer("LSTM", lengths=[1, length, 1])
    with pytest.raises(onnx_light.OnnxLightError, match=f"sequence_lens must lie in .*got {length}"):
        g.session(*outputs).run(None, g.feeds)


@pytest.mark.parametrize("wrong", range(8))
def test_an_input_of_another_shape(wrong):
    shapes = [(2, 3, 5), (1, 8, 5), (1, 8, 2), (1, 16), (3,), (1, 3, 2), (1, 3, 2), (1, 6)]
    shapes[wrong] = (*shapes[wrong][:-1], 1)
    g = Graph()
    inputs = [g.input(np.ones(s, np.int32 if len(s) == 1 else np.float32), [None] * len(s)) for s in shapes]
    with pytest.raises(onnx_light.OnnxLightError, match=r"onnx_light_cpu.*(fit|must have shape)"):
        g.session(g("LSTM", *inputs, hidden_size=2)).run(None, g.feeds)
