"""MoE and QMoE: mixtures of experts. A router sends each token through a few of many small networks.

An expert computes fc2(activation(fc1(x))). A gated activation takes a second operand: either from fc3, or
from an fc1 of twice the width, which holds the two interleaved or one after the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_light import Array, Node, Schema, kernel

from ...._contract.schema import Shapes
from .._cases import Call, Maker
from .._support import ceil_divide, check_range, check_rank, check_shape, matrix_product, one_of, widen
from ..arithmetic import activations
from .block_quantized import unpack
from .common import DOMAIN, FOR_THE_CPU, first_set, like_input

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: activations.gelu(x, approximate="tanh"),
    "identity": lambda x: x,
    "relu": activations.relu,
    "relu2": lambda x: np.square(activations.relu(x)),
    "silu": activations.swish,
}
_GATED = ("geglu", "swiglu")
_CONCATENATED = 2  # With any other swiglu_fusion, a double fc1 is interleaved.
_ATTRIBUTES = {
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "activation_type": "relu",
    "k": 1,
    "normalize_routing_weights": 0,
    "swiglu_fusion": 0,
    "swiglu_limit": math.inf,
    "swiglu_limit_after_activation": 0,
    "use_sparse_mixer": 0,
}
_QUANTIZED_ATTRIBUTES = _ATTRIBUTES | {
    "accuracy_level": 0,
    "block_size": 0,
    "expert_weight_bits": 4,
    "fc1_expert_weight_bits": 0,
    "fc2_expert_weight_bits": 0,
    "fc3_expert_weight_bits": 0,
    "quant_type": "int",
    "weights_prepacked": -1,
}
_FIRST_FLOAT_FORMAT_INPUT = 15  # QMoE's inputs from this one on are scales of 4- and 8-bit floats.


@dataclass(frozen=True)
class _Layer:
    """One of the linear layers of all the experts."""

    shape: tuple[int, ...]  # experts, outputs and inputs
    weights: Callable[[int], Array]  # It gives the float matrix of one expert.
    bias: Array | None

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        if self.shape != shape:
            raise ValueError(f"{name} must hold weights of shape {shape}, got {self.shape}")
        check_shape(self.bias, f"the bias of {name}", shape[:2])

    def __call__(self, expert: int, x: Array) -> Array:
        y = matrix_product(x, self.weights(expert).T)
        return y if self.bias is None else y + widen(self.bias[expert])


def _float_layer(name: str, weights: Array, bias: Array | None) -> _Layer:
    check_rank(weights, name, 3)
    return _Layer(weights.shape, lambda expert: widen(weights[expert]), bias)


def _quantized_layer(
    name: str,
    options: Mapping[str, Any],
    codes: Array,
    scales: Array | None,
    bias: Array | None,
    zeros: Array | None,
) -> _Layer:
    """Scales of rank 2 are one for each row, and those of rank 3 one for each block of a row."""
    bits = options[f"{name}_expert_weight_bits"] or options["expert_weight_bits"]
    check_rank(codes, name, 3)
    if codes.dtype != np.uint8 or scales is None:
        raise ValueError(f"{name} must be uint8 and have scales")
    experts, rows, depth = codes.shape[0], codes.shape[1], codes.shape[2] * 8 // bits
    if scales.ndim == 3:
        block = options["block_size"] or depth // max(scales.shape[2], 1)
        if block < 1:
            raise ValueError(f"the blocks of {name} must have a positive size, got {block}")
        count = ceil_divide(depth, block)
        check_shape(scales, f"{name}_scales", (experts, rows, count))
        check_shape(zeros, f"{name}_zero_points", (experts, rows, ceil_divide(count * bits, 8)))
    else:
        block, count = max(depth, 1), 1
        check_shape(scales, f"{name}_scales", (experts, rows))
        check_shape(zeros, f"{name}_zero_points", (experts, ceil_divide(rows * bits, 8)))
    block_of = np.arange(depth) // block

    def by_weight(by_block: Array) -> Array:
        return by_block[:, :count].take(block_of, 1) if scales.ndim == 3 else by_block[:rows, None]

    def weights(expert: int) -> Array:
        zero = 2 ** (bits - 1) if zeros is None else by_weight(unpack(zeros[expert], bits))
        return (unpack(codes[expert], bits) - zero) * by_weight(widen(scales[expert]))

    return _Layer((experts, rows, depth), weights, bias)


class _Mixture:
    def __init__(self, node: Node) -> None:
        self._options = {**_QUANTIZED_ATTRIBUTES, **node.attributes}
        one_of(self._options["activation_type"], [*_ACTIVATIONS, *_GATED], "activation_type")
        one_of(self._options["swiglu_fusion"], (0, 1, 2), "swiglu_fusion")

    def _route(self, logits: Array, given_weights: Array | None) -> tuple[Array, Array]:
        """Returns each token's experts and their weights. Of two equal experts, the first is taken."""
        chosen = np.argsort(-logits, axis=1, kind="stable")[:, : self._options["k"]]
        everyone = activations.softmax(logits) if given_weights is None else widen(given_weights)
        weights = np.take_along_axis(everyone, chosen, 1)
        if self._options["normalize_routing_weights"]:
            sums = weights.sum(axis=1, keepdims=True)
            weights = np.where(sums == 0, 0, weights / sums)
        return chosen, weights

    def _activate(self, first: Array, third: Array | None) -> Array:
        options, name = self._options, self._options["activation_type"]
        if name not in _GATED:
            return _ACTIVATIONS[name](first) if third is None else _ACTIVATIONS[name](first) * third
        if third is not None:
            gate, linear = first, third
        elif options["swiglu_fusion"] == _CONCATENATED:
            gate, linear = np.split(first, 2, axis=1)
        else:
            gate, linear = first[:, 0::2], first[:, 1::2]
        if name == "geglu":
            return _ACTIVATIONS["gelu"](gate) * linear
        limit = options["swiglu_limit"]
        gate = activations.swish(np.minimum(gate, limit), alpha=options["activation_alpha"])
        return np.asarray(gate * (np.clip(linear, -limit, limit) + options["activation_beta"]))

    def _mix(
        self,
        x: Array,
        logits: Array,
        given_weights: Array | None,
        fc1: _Layer,
        fc2: _Layer,
        fc3: _Layer | None,
    ) -> Array:
        one_of(x.ndim, (2, 3), "the rank of the input")
        tokens = widen(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
        experts, _, inner = fc2.shape
        is_double = self._options["activation_type"] in _GATED and fc3 is None
        fc1.check("fc1", (experts, 2 * inner if is_double else inner, x.shape[-1]))
        fc2.check("fc2", (experts, x.shape[-1], inner))
        if fc3 is not None:
            fc3.check("fc3", fc1.shape)
        check_shape(logits, "router_probs", (len(tokens), experts))
        check_shape(given_weights, "router_weights", logits.shape)
        check_range(np.array(self._options["k"]), "k", 1, experts)

        chosen, weights = self._route(widen(logits), given_weights)
        y = np.zeros_like(tokens)
        for expert in np.unique(chosen).tolist():
            rows, places = np.nonzero(chosen == expert)
            own = tokens[rows]
            hidden = self._activate(fc1(expert, own), None if fc3 is None else fc3(expert, own))
            y[rows] += fc2(expert, hidden) * weights[rows, places, None]
        return y.reshape(x.shape).astype(x.dtype, copy=False)


@kernel("MoE", DOMAIN)
class MoE(_Mixture):
    def __call__(
        self,
        x: Array,
        logits: Array,
        weights1: Array,
        bias1: Array | None,
        weights2: Array,
        bias2: Array | None = None,
        weights3: Array | None = None,
        bias3: Array | None = None,
    ) -> Array:
        fc1, fc2 = _float_layer("fc1", weights1, bias1), _float_layer("fc2", weights2, bias2)
        fc3 = None if weights3 is None else _float_layer("fc3", weights3, bias3)
        return self._mix(x, logits, None, fc1, fc2, fc3)


@kernel("QMoE", DOMAIN)
class QMoE(_Mixture):
    """Only the experts that a run needs are dequantized, one at a time."""

    def __call__(
        self,
        x: Array,
        logits: Array,
        codes1: Array,
        scales1: Array | None,
        bias1: Array | None,
        codes2: Array,
        scales2: Array | None,
        bias2: Array | None = None,
        codes3: Array | None = None,
        scales3: Array | None = None,
        bias3: Array | None = None,
        zeros1: Array | None = None,
        zeros2: Array | None = None,
        zeros3: Array | None = None,
        router_weights: Array | None = None,
    ) -> Array:
        fc1 = _quantized_layer("fc1", self._options, codes1, scales1, bias1, zeros1)
        fc2 = _quantized_layer("fc2", self._options, codes2, scales2, bias2, zeros2)
        fc3 = (
            None if codes3 is None else _quantized_layer("fc3", self._options, codes3, scales3, bias3, zeros3)
        )
        return self._mix(x, logits, router_weights, fc1, fc2, fc3)


def _unsupported(node: Node) -> str | None:
    if option := first_set(node, "use_sparse_mixer", "swiglu_limit_after_activation"):
        return f"{option} is not supported; export the model with torch.onnx, which spells the experts out"
    if node.op_type == "MoE":
        return None
    if node.attribute("quant_type") != "int" or len(node.inputs) > _FIRST_FLOAT_FORMAT_INPUT:
        return f"experts in 4- or 8-bit floats are not supported; {FOR_THE_CPU}"
    if node.attribute("weights_prepacked") == 1:
        return f"weights_prepacked = 1 is not supported; {FOR_THE_CPU}"
    for layer in "fc1", "fc2", "fc3":
        bits = node.attribute(f"{layer}_expert_weight_bits") or node.attribute("expert_weight_bits")
        if bits not in (2, 4, 8):
            return f"weights of {bits} bits are not supported; quantize the experts to 2, 4 or 8 bits"
    return None


def _work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    first, third = inputs[2], 6 if node.op_type == "MoE" else 8
    inner = first[1]
    if node.optional(third) is not None:
        widths = 3 * inner
    elif node.attribute("activation_type") in _GATED:
        widths = inner + inner // 2
    else:
        widths = 2 * inner
    return int(math.prod(inputs[0]) * widths * node.attribute("k"))


# Each has the tokens, the experts, the two widths, whether there is an fc3, and the attributes.
_CASES: Sequence[tuple[int, int, int, int, bool, dict[str, Any]]] = [
    (1, 4, 32, 16, False, {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "swiglu_limit": 1.5}),
    (7, 3, 16, 48, False, {"activation_type": "geglu", "swiglu_fusion": 2, "normalize_routing_weights": 1}),
    (67, 5, 96, 80, True, {"activation_type": "silu", "k": 3}),
    (5, 2, 24, 40, False, {"activation_type": "gelu", "k": 2}),
    (0, 2, 16, 16, False, {}),
]


def _layer_shapes(
    hidden: int, inner: int, has_third: bool, attributes: Mapping[str, Any]
) -> list[tuple[int, int]]:
    first = (2 * inner if attributes.get("activation_type") in _GATED else inner), hidden
    return [first, (hidden, inner), first] if has_third else [first, (hidden, inner)]


def _float_cases(make: Maker) -> Iterator[Call]:
    for tokens, experts, hidden, inner, has_third, attributes in _CASES:
        inputs = [make(tokens, hidden), make(tokens, experts)]
        for rows, depth in _layer_shapes(hidden, inner, has_third, attributes):
            inputs += [make(experts, rows, depth) / depth, make(experts, rows)]
        yield inputs, attributes


def _quantized_cases(make: Maker) -> Iterator[Call]:
    for tokens, experts, hidden, inner, has_third, attributes in _CASES:
        for bits, block in (4, 16), (8, 0), (4, 0):
            inputs = [make(tokens, hidden), make(tokens, experts)]
            for rows, depth in _layer_shapes(hidden, inner, has_third, attributes):
                codes = make.rng.integers(0, 256, (experts, rows, depth * bits // 8)).astype(np.uint8)
                scales = make(experts, rows, ceil_divide(depth, block)) if block else make(experts, rows)
                inputs += [codes, scales / (depth * 2 ** (bits - 1)), make(experts, rows)]
            yield inputs, attributes | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})


SCHEMAS = [
    Schema(
        op_type,
        DOMAIN,
        like_input,
        attributes=attributes,
        multiply_adds=_work,
        cases=cases,
        unsupported=_unsupported,
    )
    for op_type, attributes, cases in (
        ("MoE", _ATTRIBUTES, _float_cases),
        ("QMoE", _QUANTIZED_ATTRIBUTES, _quantized_cases),
    )
]
