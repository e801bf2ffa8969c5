"""DynamicQuantizeLSTM: an LSTM with 8-bit weights, which quantizes the other operand of each product."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from onnx_light import Array, DType, Node, kernel

from ...._contract.schema import Shapes
from .._cases import Call, Maker
from .._support import check_rank, check_shape, one_of
from ..layers.recurrent import lstm
from ..quantized.quantization import dynamic_quantize_linear
from .common import DOMAIN, Inferred, dims_of, schema_of


def _on_eight_bit_grid(x: Array) -> Array:
    codes, scale, zero = dynamic_quantize_linear(x)
    return (codes.astype(np.float32) - zero) * scale


def _real_weights(codes: Array, scale: Array, zero: Array, name: str) -> Array:
    """Returns the weights as LSTM has them, which is transposed."""
    check_rank(codes, name, 3)
    directions, _, columns = codes.shape
    one_of(scale.shape, [(directions,), (directions, columns)], f"the shape of {name}_scale")
    check_shape(zero, f"{name}_zero_point", scale.shape)
    if codes.dtype not in (np.int8, np.uint8) or zero.dtype != codes.dtype:
        raise ValueError(
            f"{name} and its zero point must both be int8 or uint8, got {codes.dtype} and {zero.dtype}"
        )
    centred = codes.astype(np.float32) - zero.reshape(directions, 1, -1)
    return (centred * scale.reshape(directions, 1, -1)).swapaxes(1, 2)


@kernel("DynamicQuantizeLSTM", DOMAIN, dtypes=[DType.FLOAT])
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    initial_h: Array | None,
    initial_c: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero: Array,
    r_scale: Array,
    r_zero: Array,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    """All of X shares one scale, and so do the hidden states of one step and direction."""
    outputs: tuple[Array, ...] = lstm(
        x,
        _real_weights(w, w_scale, w_zero, "W"),
        _real_weights(r, r_scale, r_zero, "R"),
        *(bias, lengths, initial_h, initial_c, peepholes),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
        round_operand=_on_eight_bit_grid,
    )
    return outputs


def _infer(node: Node) -> Inferred:
    time, batch, _ = dims_of(node, 0, 3)
    directions, hidden, _ = dims_of(node, 2, 3)
    state = (DType.FLOAT, (directions, batch, hidden))
    return [(DType.FLOAT, (time, directions, batch, hidden)), state, state]


def _work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    x, w, r = inputs[:3]
    return math.prod(x[:2]) * (math.prod(w) + math.prod(r))


def _cases(make: Maker) -> Iterator[Call]:
    """They are short, since a state that is rounded the other way changes all that follows."""
    for batch, width, hidden, direction, dtype, by_column in (
        (1, 8, 4, "forward", np.int8, False),
        (3, 37, 5, "bidirectional", np.uint8, True),
        (2, 5, 19, "reverse", np.int8, True),
    ):
        sides = 2 if direction == "bidirectional" else 1
        grid = (sides, 4 * hidden) if by_column else (sides,)
        w, r = (
            make.rng.integers(0, 256, (sides, depth, 4 * hidden)).astype(dtype) for depth in (width, hidden)
        )
        scale = make(*grid, positive=True) / 1024
        zero = np.full(grid, 3 if dtype is np.int8 else 120, dtype)
        inputs = [make(3, batch, width), w, r, make(sides, 8 * hidden), None, make(sides, batch, hidden)]
        attributes = {"direction": direction, "hidden_size": hidden, "outputs": 3}
        yield [*inputs, None, None, scale, zero, scale, zero], attributes


SCHEMAS = [schema_of(dynamic_quantize_lstm, _infer, multiply_adds=_work, cases=_cases)]
