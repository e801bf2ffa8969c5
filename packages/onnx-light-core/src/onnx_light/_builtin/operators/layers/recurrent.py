"""RNN, GRU and LSTM: one loop over time, with the input's products computed ahead of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from ...._contract.schema import Shapes
from .._records import PartialShape, record, sizes_of
from .._support import check_range, check_rank, check_shape, matrix_product, one_of, widen
from ..arithmetic import activations as act

Activation = Callable[[Array], Array]
# A cell makes the new states from the direction, the input's share of the gates, R transposed, R's bias, the
# old states and the activations.
Cell = Callable[[int, Array, Array, Array, list[Array], list[Activation]], list[Array]]

_INPUT_GATE, _OUTPUT_GATE, _FORGET_GATE, _CELL_GATE = range(4)  # This is their order in an LSTM's weights.

# Each function comes with the parameters that it takes from activation_alpha and activation_beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "elu": (act.elu, ("alpha",)),
    "hardsigmoid": (act.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (act.leaky_relu, ("alpha",)),
    "relu": (act.relu, ()),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softplus": (act.softplus, ()),
    "softsign": (act.softsign, ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (act.thresholded_relu, ("alpha",)),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each function takes the next of the alphas and betas, if it has such a parameter."""
    left = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for name in names:
        function, parameters = _ACTIVATIONS[one_of(name.lower(), _ACTIVATIONS, "an activation")]
        functions.append(functools.partial(function, **{p: left[p].pop(0) for p in parameters if left[p]}))
    return functions


def _clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else np.clip(x, -clip, clip)


def _unchanged(x: Array) -> Array:
    return x


def _direction_count(direction: str) -> int:
    one_of(direction, ("forward", "reverse", "bidirectional"), "direction")
    return 2 if direction == "bidirectional" else 1


def _run(
    cell: Cell,
    gates: int,
    defaults: list[str],
    inputs: tuple[Array, Array, Array, Array | None, Array | None],
    initial: list[Array | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    round_operand: Activation = _unchanged,
) -> tuple[Array, ...]:
    x, w, r, bias, lengths = inputs
    check_rank(x, "X", 3)
    check_rank(r, "R", 3)
    x, dtype = widen(x.swapaxes(0, 1) if layout else x), x.dtype
    time, batch, width = x.shape
    hidden = r.shape[2] if hidden_size is None else hidden_size
    sides = _direction_count(direction)
    check_shape(w, "W", (sides, gates * hidden, width))
    check_shape(r, "R", (sides, gates * hidden, hidden))
    check_shape(bias, "B", (sides, 2 * gates * hidden))
    check_shape(lengths, "sequence_lens", (batch,))
    lengths = np.full(batch, time) if lengths is None else lengths
    check_range(lengths, "sequence_lens", 0, time)
    bias = np.zeros((sides, 2 * gates * hidden), x.dtype) if bias is None else widen(bias)
    functions = _activations(activations or defaults * sides, activation_alpha, activation_beta)
    if len(functions) < sides * len(defaults):
        raise ValueError(f"expected {sides * len(defaults)} activations, got {list(activations)}")

    carried = np.zeros((len(initial), sides, batch, hidden), x.dtype)
    for i, given in enumerate(initial):
        check_shape(given, "an initial state", (batch, sides, hidden) if layout else (sides, batch, hidden))
        if given is not None:
            carried[i] = given.swapaxes(0, 1) if layout else given
    y = np.zeros((time, sides, batch, hidden), x.dtype)
    shortest, longest = lengths.min(initial=time), lengths.max(initial=0)
    for side in range(sides):
        input_bias, recurrent_bias = np.split(bias[side], 2)
        shares = matrix_product(round_operand(x).reshape(time * batch, width), widen(w[side]).T) + input_bias
        shares = shares.reshape(time, batch, gates * hidden)
        recurrent, own = widen(r[side]).T, functions[side * len(defaults) :]
        states = list(carried[:, side])
        backward = side == 1 or direction == "reverse"
        for t in reversed(range(longest)) if backward else range(longest):
            new = cell(side, shares[t], recurrent, recurrent_bias, states, own)
            if t < shortest:
                y[t, side], states = new[0], new
            else:
                live = (t < lengths)[:, None]
                y[t, side] = np.where(live, new[0], 0)
                states = [np.where(live, now, before) for now, before in zip(new, states, strict=True)]
        carried[:, side] = states
    carried[:, :, lengths == 0] = 0  # an empty sequence has no last output
    if layout:
        y, carried = y.transpose(2, 0, 1, 3), carried.swapaxes(1, 2)
    return y.astype(dtype, copy=False), *(state.astype(dtype) for state in carried)


@kernel("RNN", since=7)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    clip: float | None = None,
    **layer: Any,
) -> tuple[Array, ...]:
    def cell(
        _: int, share: Array, r: Array, b: Array, states: list[Array], f: list[Activation]
    ) -> list[Array]:
        return [f[0](_clipped(share + states[0] @ r + b, clip))]

    return _run(cell, 1, ["Tanh"], (x, w, r, bias, lengths), [initial_h], **layer)


@kernel("GRU", since=7)
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **layer: Any,
) -> tuple[Array, ...]:
    def cell(
        _: int, share: Array, r: Array, b: Array, states: list[Array], f: list[Activation]
    ) -> list[Array]:
        h, n = states[0], len(r)
        both = f[0](_clipped(share[:, : 2 * n] + h @ r[:, : 2 * n] + b[: 2 * n], clip))
        update, reset = both[:, :n], both[:, n:]
        if linear_before_reset:
            recalled = reset * (h @ r[:, 2 * n :] + b[2 * n :])
        else:
            recalled = (reset * h) @ r[:, 2 * n :] + b[2 * n :]
        return [(1 - update) * f[1](_clipped(share[:, 2 * n :] + recalled, clip)) + update * h]

    return _run(cell, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [initial_h], **layer)


@kernel("LSTM", since=7)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    clip: float | None = None,
    input_forget: int = 0,
    round_operand: Activation = _unchanged,
    **layer: Any,
) -> tuple[Array, ...]:
    """`round_operand` is no attribute. A quantized LSTM applies it to X and to the state before a product."""
    check_rank(r, "R", 3)
    check_shape(peepholes, "P", (len(r), 3 * r.shape[2]))
    peep = None if peepholes is None else widen(peepholes).reshape(len(r), 3, r.shape[2])

    def cell(
        side: int, share: Array, r: Array, b: Array, states: list[Array], f: list[Activation]
    ) -> list[Array]:
        def gate(index: int, c: Array) -> Array:
            seen = sums[:, index] if peep is None else sums[:, index] + peep[side, index] * c
            return f[0](_clipped(seen, clip))

        h, c = states
        sums = (share + round_operand(h) @ r + b).reshape(len(h), 4, len(r))
        enter = gate(_INPUT_GATE, c)
        keep = 1 - enter if input_forget else gate(_FORGET_GATE, c)
        c = keep * c + enter * f[1](_clipped(sums[:, _CELL_GATE], clip))
        return [gate(_OUTPUT_GATE, c) * f[2](c), c]

    inputs, initial = (x, w, r, bias, lengths), [initial_h, initial_c]
    return _run(cell, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, initial, round_operand=round_operand, **layer)


def _recurrent_shapes(node: Node) -> list[PartialShape]:
    """Returns the shapes of Y, of the last hidden state and of an LSTM's last cell state."""
    time, batch, _ = sizes_of(node, 0, 3)
    sides = _direction_count(node.attribute("direction"))
    hidden = node.attribute("hidden_size") or sizes_of(node, 2, 3)[2]
    if node.attribute("layout"):
        batch, time = time, batch
        return [[batch, time, sides, hidden], *[[batch, sides, hidden]] * 2]
    return [[time, sides, batch, hidden], *[[sides, batch, hidden]] * 2]


def _recurrent_work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    x, w, r = inputs[:3]
    return math.prod(x[:2]) * (math.prod(w) + math.prod(r))


record(["RNN", "GRU", "LSTM"], shapes=_recurrent_shapes, multiply_adds=_recurrent_work)
