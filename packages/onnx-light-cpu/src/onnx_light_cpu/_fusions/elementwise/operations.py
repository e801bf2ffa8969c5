"""Float element-wise nodes as the operations that the kernels know by name."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from onnx_light import DType, Editor, Node, Value

from ..matching import scalar

BINARY = frozenset(["Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "PRelu"])
# With the defaults of their attributes alpha and beta.
UNARY: dict[str, dict[str, float]] = {
    **{
        name: {}
        for name in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "Softplus")
    },
    **{name: {} for name in ("Relu", "HardSwish", "Floor", "Ceil", "Round", "Sin", "Cos")},
    "LeakyRelu": {"alpha": 0.01},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Swish": {"alpha": 1.0},
}
_LARGEST = 3.4028234663852886e38


class Operation(NamedTuple):
    name: str
    operands: tuple[Value, ...]
    alpha: float = 0.0
    beta: float = 0.0

    def as_attributes(self, name: str = "activation") -> dict[str, Any]:
        return {name: self.name, f"{name}_parameters": [self.alpha, self.beta]}


def _clip(node: Node) -> Operation | None:
    x = node.input(0)
    if node.opset < 11:
        low, high = node.attributes.get("min", -_LARGEST), node.attributes.get("max", _LARGEST)
    else:
        low, high = (
            scalar(bound, x) if (bound := node.optional(i)) else default
            for i, default in ((1, -math.inf), (2, math.inf))
        )
    if low is None or high is None or math.isnan(low) or math.isnan(high):
        return None
    return Operation("Clip", (x,), float(low), float(high))


def operation(node: Node | None) -> Operation | None:
    if node is None or node.domain or len(node.outputs) != 1 or not node.inputs or node.opset < 7:
        return None
    if any(value and value.dtype != DType.FLOAT for value in node.inputs) or node.inputs[0] is None:
        return None
    op_type, attributes = node.op_type, node.attributes
    if op_type in BINARY or op_type == "Sum":
        usable = len(node.inputs) == 2 and not attributes
        return (
            Operation("Add" if op_type == "Sum" else op_type, (node.input(0), node.input(1)))
            if usable
            else None
        )
    if op_type == "Clip":
        return _clip(node) if set(attributes) <= {"min", "max"} else None
    if op_type == "Gelu" and set(attributes) <= {"approximate"}:
        name = {"none": "Gelu", "tanh": "GeluTanh"}.get(attributes.get("approximate", "none"))
        return Operation(name, (node.input(0),)) if name else None
    if op_type in UNARY and set(attributes) <= set(UNARY[op_type]):
        return Operation(op_type, (node.input(0),), *map(float, (UNARY[op_type] | attributes).values()))
    return None


def activation(node: Node | None) -> Operation | None:
    found = operation(node)
    return found if found and len(found.operands) == 1 else None


def activation_after(editor: Editor, value: Value) -> tuple[Operation, Value] | None:
    """The activation that alone reads this value, and its result, if it may be fused."""
    node = value.consumers[0] if value.uses == 1 and value.consumers else None
    function = activation(node)
    return (function, node.outputs[0]) if node and function and editor.may_remove(node) else None
