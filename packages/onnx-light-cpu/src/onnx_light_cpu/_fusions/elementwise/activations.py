"""Gelu, Swish and HardSwish, as exporters spell them out."""

from __future__ import annotations

import math

from onnx_light import DType, Editor, Node, Value, pattern

from .. import order
from ..matching import both_ways, is_close, private, scalar

_SWISH_OPSET = 24


def _factors(value: Value, root: bool = True, depth: int = 4) -> tuple[float, list[Value]]:
    """A tree of Mul, and Div or Pow by constants, as its constant part and its other factors."""
    node = value.producer if root else private(value, "Mul", "Div", "Pow")
    if node is None or node.domain or depth == 0 or node.attributes or len(node.inputs) != 2:
        return 1.0, [value]
    a, b = node.input(0), node.input(1)
    if node.op_type == "Pow":
        return (1.0, [a] * 3) if scalar(b, a) == 3 else (1.0, [value])
    if node.op_type == "Div":
        if not (divisor := scalar(b, a)):
            return 1.0, [value]
        constant, others = _factors(a, False, depth - 1)
        return constant / divisor, others
    for one, other in both_ways(node):
        if (number := scalar(one, other)) is not None:
            constant, others = _factors(other, False, depth - 1)
            return constant * number, others
    (p, left), (q, right) = _factors(a, False, depth - 1), _factors(b, False, depth - 1)
    return p * q, left + right


def _is_multiple(value: Value, number: float, factors: list[Value]) -> bool:
    constant, found = _factors(value, False)
    return found == factors and math.isclose(constant, number, rel_tol=1e-6)


def _gelu_kind(x: Value, gate: Value) -> str | None:
    """The approximation, if the gate is 1 + erf(x / sqrt 2) or its form with tanh."""
    for one, curve in both_ways(private(gate, "Add")):
        if not is_close(one, x, 1):
            continue
        if (erf := private(curve, "Erf")) and _is_multiple(erf.input(0), math.sqrt(0.5), [x]):
            return "none"
        if tanh := private(curve, "Tanh"):
            constant, factors = _factors(tanh.input(0), False)
            if len(factors) == 1 and math.isclose(constant, math.sqrt(2 / math.pi), rel_tol=1e-6):
                terms = both_ways(private(factors[0], "Add"))
                if any(first is x and _is_multiple(second, 0.044715, [x] * 3) for first, second in terms):
                    return "tanh"
    return None


@pattern("Mul", order=order.CANONICAL)
def gelu(editor: Editor, node: Node) -> None:
    result = node.outputs[0]
    constant, factors = _factors(result) if result.dtype == DType.FLOAT else (0, [])
    if constant == 0.5 and len(factors) == 2:
        for x, gate in (factors, factors[::-1]):
            if kind := _gelu_kind(x, gate):
                editor.replace(result, editor.op("Gelu", x, approximate=kind))
                return


@pattern("Mul", order=order.CANONICAL)
def swish(editor: Editor, node: Node) -> None:
    for x, gate in both_ways(node) if node.outputs[0].dtype == DType.FLOAT else ():
        new = None
        if sigmoid := private(gate, "Sigmoid"):
            alpha, factors = (1.0, [x]) if sigmoid.input(0) is x else _factors(sigmoid.input(0), False)
            if factors == [x] and 1e-30 < abs(alpha) < 1e30:  # several factors may not fit one float32
                new = editor.op("Swish", x, opset=_SWISH_OPSET, alpha=alpha)
        elif (hard := private(gate, "HardSigmoid")) and hard.input(0) is x:
            slope, offset = hard.attributes.get("alpha", 0.2), hard.attributes.get("beta", 0.5)
            new = (
                editor.op("HardSwish", x)
                if math.isclose(slope, 1 / 6, rel_tol=2e-7) and offset == 0.5
                else None
            )
        if new is not None:
            editor.replace(node.outputs[0], new)
            return


@pattern(
    *(f"com.microsoft:{name}" for name in ("Gelu", "FastGelu", "BiasGelu", "QuickGelu")),
    order=order.CANONICAL,
)
def microsoft_gelu(editor: Editor, node: Node) -> None:
    x, bias = node.optional(0), node.optional(1)
    if x is None or x.dtype != DType.FLOAT or set(node.attributes) - {"alpha"}:
        return
    if bias is not None:
        if bias.dtype != x.dtype or not x.shape or bias.shape != x.shape[-1:]:
            return
        x = editor.op("Add", x, bias)
    if node.op_type == "QuickGelu":
        new = editor.op("Swish", x, opset=_SWISH_OPSET, alpha=node.attributes.get("alpha", 1.702))
    else:
        new = editor.op("Gelu", x, approximate="tanh" if node.op_type == "FastGelu" else "none")
    editor.replace(node.outputs[0], new)


REWRITES = [gelu, swish, microsoft_gelu]
