"""MatMulBnb4 and DynamicQuantizeLSTM."""

from functools import partial

import numpy as np
import pytest
from single_node import Constant, SingleNode, floats, integers

microsoft = partial(SingleNode, "com.microsoft")


def bnb4(a, depth, columns, block, **attributes):
    codes, absmax = integers(np.uint8, -(-depth * columns // 2)), np.abs(floats(-(-depth * columns // block)))
    attributes = {"K": depth, "N": columns, "block_size": block, "quant_type": 1} | attributes
    return microsoft("MatMulBnb4", [a, Constant(codes), Constant(absmax)], **attributes)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("rows", [(1,), (2,), (2, 7)])
@pytest.mark.parametrize(
    ("depth", "columns", "block"), [(128, 37, 64), (96, 5, 64), (21, 3, 16), (1280, 70, 256)]
)
def test_matmul_bnb4(quant_type, rows, depth, columns, block):
    bnb4(floats(*rows, depth) / 4, depth, columns, block, quant_type=quant_type).matches_onnxruntime()


@pytest.mark.parametrize("quant_type", [0, 1])
def test_every_code_has_its_exact_value(quant_type):
    bnb4(np.eye(64, dtype=np.float32), 64, 9, 16, quant_type=quant_type).matches_onnxruntime(rtol=0, atol=0)


def test_matmul_bnb4_without_transposition():
    (weights,) = bnb4(np.eye(32, dtype=np.float32), 32, 20, 16).peer()
    bnb4(floats(3, 20), 32, 20, 16, transB=0).gives(floats(3, 20) @ weights.T)


def test_matmul_bnb4_checks_its_operands():
    bnb4(floats(2, 32), 64, 4, 32).fails("last dimension of A")
    bnb4(floats(2, 64), 64, 4, 32, N=5).fails("B must have shape")
    bnb4(floats(2, 64), 64, 4, 32, block_size=16).fails("absmax must have shape")
    bnb4(floats(2, 64), 64, 4, 32, quant_type=2).fails("quant_type")


def quantized_lstm(x, hidden, dtype, *, by_column=False, lengths=None, peepholes=False, **attributes):
    """The weights have 7 bits, so that onnxruntime's sums cannot saturate."""
    sides, batch = 2 if attributes.get("direction") == "bidirectional" else 1, x.shape[1]
    low, grid = -64 if dtype is np.int8 else 64, (sides, 4 * hidden) if by_column else (sides,)
    w, r = (
        integers(dtype, sides, depth, 4 * hidden, low=low, high=low + 128) for depth in (x.shape[2], hidden)
    )
    zero = np.full(grid, 0 if dtype is np.int8 else 125, dtype)
    grids = [np.abs(floats(*grid)) / 300, zero, np.abs(floats(*grid, seed=1)) / 300, zero]
    states = [floats(sides, batch, hidden, seed=seed) for seed in (0, 1)]
    inputs = [x, Constant(w), Constant(r), Constant(floats(sides, 8 * hidden)), lengths, *states]
    inputs += [floats(sides, 3 * hidden) if peepholes else None, *map(Constant, grids)]
    return microsoft("DynamicQuantizeLSTM", inputs, outputs=3, **{"hidden_size": hidden} | attributes)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"direction": "reverse", "peepholes": True},
        {"direction": "bidirectional", "input_forget": 1},
        {"activations": ["Sigmoid", "Relu", "Tanh"]},
    ],
)
def test_quantized_lstm(dtype, by_column, attributes):
    quantized_lstm(floats(4, 3, 13), 7, dtype, by_column=by_column, **attributes).matches_onnxruntime()


@pytest.mark.parametrize(("batch", "hidden"), [(1, 260), (70, 24)])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_large_quantized_lstm(batch, hidden, direction):
    """Among so many states some are rounded the other way, which moves the later ones by a little."""
    quantized_lstm(floats(4, batch, 40), hidden, np.int8, direction=direction).matches_onnxruntime(atol=2e-3)


def test_quantized_lstm_on_sequences_of_several_lengths():
    """onnxruntime lines the sequences up otherwise, and so finds other scales for their states."""
    node = quantized_lstm(
        floats(5, 3, 13), 7, np.int8, lengths=np.int32([5, 2, 3]), direction="bidirectional"
    )
    node.matches_onnxruntime(atol=0.01)
    node.gives(*node.run(["onnx_light"]))


def test_quantized_lstm_checks_its_operands():
    node = quantized_lstm(floats(2, 1, 8), 4, np.int8)
    for index, wrong, message in (0, floats(2, 1, 9), "W must have"), (8, Constant(floats(3)), "W_scale"):
        inputs = [*node.inputs[:index], wrong, *node.inputs[index + 1 :]]
        microsoft("DynamicQuantizeLSTM", inputs, hidden_size=4).fails(message)
