"""The small gated operators of hybrid language models. Each is translated when the model loads."""

from __future__ import annotations

from onnx_light import Node, Schema, Trait, Value

from .._support import one_of
from .._translation import Op, as_wide_float, cast_back, indices
from .common import DOMAIN, FOR_THE_CPU, Inferred, like_input

_RMS_OPSET = 23


def _gated_add(node: Node, op: Op) -> list[Value]:
    return [op("Add", node.input(0), op("Mul", node.input(1), node.input(2)))]


def _projected_gate(node: Node) -> str | None:
    return f"gate_weight is not supported; {FOR_THE_CPU}" if node.optional(3) else None


def _gated_rms_norm(node: Node, op: Op) -> list[Value]:
    """The last axis holds several heads, each as long as the scale."""
    x, scale, gate = (as_wide_float(op, node.input(index)) for index in range(3))
    heads = op("Reshape", x, op("Concat", indices(-1), op("Shape", scale), axis=0))
    normal = op("RMSNormalization", heads, scale, opset=_RMS_OPSET, epsilon=node.attribute("epsilon"))
    opening = op("Sigmoid", gate)
    if one_of(node.attribute("activation"), ("sigmoid", "silu", "swish"), "activation") != "sigmoid":
        opening = op("Mul", opening, gate)
    y = op("Mul", op("Reshape", normal, op("Shape", x), allowzero=1), opening)
    return [cast_back(op, y, node.input(0))]


def _linear_attention_gate(node: Node, op: Op) -> list[Value]:
    a, b = node.input(0), node.optional(3)
    rate = op("Softplus", op("Add", as_wide_float(op, a), node.input(1)))
    decay = cast_back(op, op("Mul", rate, node.input(2)), a)
    return [decay] if b is None else [decay, op("Sigmoid", b)]


def _infer_gates(node: Node) -> Inferred:
    return like_input(node) * 2


SCHEMAS = [
    Schema(
        "GatedAdd",
        DOMAIN,
        like_input,
        _gated_add,
        traits=Trait.ROW_WISE,
        attributes={},
        unsupported=_projected_gate,
    ),
    Schema(
        "GatedRMSNorm",
        DOMAIN,
        like_input,
        _gated_rms_norm,
        traits=Trait.ROW_WISE,
        attributes={"activation": "silu", "epsilon": 1e-5},
    ),
    Schema(
        "LinearAttentionGate",
        DOMAIN,
        _infer_gates,
        _linear_attention_gate,
        traits=Trait.ROW_WISE,
        attributes={},
    ),
]
