"""Gelu, Swish and HardSwish, as exporters spell them out."""

from __future__ import annotations

import math

from onnx_light import DType, Editor, Node, Schema, Trait, Value, pattern
from onnx_light.patterns import Match, Pattern, op, product, scalar, value

from ..matching import DOMAIN, is_float
from .operations import arithmetic

_SWISH_OPSET = 24
_TOLERANCE = 1e-6  # Models give irrational constants with seven digits or more.


def _times(x: Pattern, factor: float) -> Pattern:
    return x * scalar(factor, _TOLERANCE) | x / scalar(1 / factor, _TOLERANCE)


_X = value("x", where=is_float)
_CUBIC_TERM = _times(_X**3, 0.044715) | product(scalar(0.044715, _TOLERANCE), _X, _X, _X)
_ERF = op("Erf", _times(_X, math.sqrt(0.5)))
_TANH = op("Tanh", _times(_X + _CUBIC_TERM, math.sqrt(2 / math.pi))).named("tanh")
_GATE = (_ERF | _TANH) + 1


def _new_gelu(editor: Editor, x: Value, *, with_tanh: bool) -> Value:
    """Leaves the default attribute out, since a user's function that lacks it would decline the node."""
    if with_tanh:
        return editor.op("Gelu", x, approximate="tanh")
    return editor.op("Gelu", x)


@pattern(product(_GATE, _X, 0.5) | _GATE * (_X / 2) | _GATE / 2 * _X | _GATE * _X / 2)
def gelu(editor: Editor, match: Match) -> None:
    editor.replace(match.result, _new_gelu(editor, match["x"], with_tanh=match.get("tanh") is not None))


_SIGMOID = op("Sigmoid", _X | _X * scalar("alpha"))
_HARD_SIGMOID = op("HardSigmoid", _X, alpha=lambda alpha: math.isclose(alpha, 1 / 6, rel_tol=2e-7), beta=0.5)


@pattern((_SIGMOID | _HARD_SIGMOID.named("hard")) * _X)
def swish(editor: Editor, match: Match) -> None:
    if match.get("hard"):
        new = editor.op("HardSwish", match["x"])
    else:
        alpha = match.number("alpha") if match.get("alpha") else 1.0
        new = editor.op("Swish", match["x"], opset=_SWISH_OPSET, alpha=alpha)
    editor.replace(match.result, new)


def _clips_to_six(node: Node) -> bool:
    clip = arithmetic(node)
    return clip is not None and (clip.alpha, clip.beta) == (0, 6)


_DIVIDED_HARD_SWISH = _X * op("Clip", _X + 3, ..., where=_clips_to_six) / 6


@pattern(_DIVIDED_HARD_SWISH.optionally("Mul", scalar("scale")).optionally("Add", scalar("shift")))
def affine_hard_swish(editor: Editor, match: Match) -> None:
    """Paddle and Keras divide by 6, which is exact where HardSwish is not. Paddle also scales and shifts."""
    scale = match.number("scale") if match.get("scale") else 1.0
    shift = match.number("shift") if match.get("shift") else -0.0  # Adding this zero keeps the sign of any.
    editor.replace(
        match.result, editor.op("AffineHardSwish", match["x"], domain=DOMAIN, alpha=scale, beta=shift)
    )


SCHEMAS = [
    Schema(
        "AffineHardSwish",
        DOMAIN,
        lambda node: [(DType.FLOAT, node.input(0).shape)],
        traits=Trait.ELEMENT_WISE,
        attributes={"alpha": 1.0, "beta": 0.0},
    )
]


@pattern(*(f"com.microsoft:{name}" for name in ("Gelu", "FastGelu", "BiasGelu", "QuickGelu")))
def microsoft_gelu(editor: Editor, node: Node) -> None:
    x, bias = node.optional(0), node.optional(1)
    if x is None or not is_float(x) or set(node.attributes) - {"alpha"}:
        return
    if bias is not None:
        if not is_float(bias) or not x.shape or bias.shape != x.shape[-1:]:
            return
        x = editor.op("Add", x, bias)
    if node.op_type == "QuickGelu":
        new = editor.op("Swish", x, opset=_SWISH_OPSET, alpha=node.attribute("alpha"))
    else:
        new = _new_gelu(editor, x, with_tanh=node.op_type == "FastGelu")
    editor.replace(node.outputs[0], new)
