"""Element-wise nodes as the operations of the native table, which chains and epilogues can run."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from onnx_light import DType, Editor, Node, Trait, Value

from ... import _cpu
from ..matching import DOMAIN, is_float, is_op

_NATIVE = _cpu.operations()
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
# The operators that read or give booleans, with the types of their operands.
_LOGICAL = {
    **dict.fromkeys(_COMPARISONS, (DType.FLOAT, DType.FLOAT)),
    **dict.fromkeys(("And", "Or", "Xor"), (DType.BOOL, DType.BOOL)),
    "Not": (DType.BOOL,),
    "Where": (DType.BOOL, DType.FLOAT, DType.FLOAT),
}
# A chain converts inputs of these types to float as it reads them, and holds every value as a float.
_READABLE = (DType.FLOAT, DType.FLOAT16, DType.BOOL, DType.UINT8, DType.INT8, DType.INT32, DType.INT64)
_CASTS = {DType.FLOAT: "Identity", DType.FLOAT16: "CastToFloat16", DType.BOOL: "CastToBool"}


class Operation(NamedTuple):
    name: str
    operands: tuple[Value, ...]
    alpha: float = 0.0
    beta: float = 0.0

    def as_attributes(self, name: str = "activation") -> dict[str, Any]:
        return {name: self.name, f"{name}_parameters": [self.alpha, self.beta]}


def _operands(node: Node) -> tuple[Value, ...]:
    """Returns the inputs of a standard element-wise node, and nothing for any other node."""
    if node.domain or Trait.ELEMENT_WISE not in node.traits or len(node.outputs) != 1 or not node.optional(0):
        return ()
    return tuple(value for value in node.inputs if value)


def _clip_bound(node: Node, index: int, name: str, default: float) -> float:
    """Returns NaN for a bound that is not a constant number."""
    bound = node.optional(index)
    if bound is None:
        return default if node.attribute(name) is None else node.attribute(name)
    if bound.constant is None or bound.constant.size != 1 or bound.constant.ndim > (node.input(0).rank or 0):
        return math.nan
    return bound.constant.item()


def arithmetic(node: Node | None) -> Operation | None:
    """Returns the node as an operation from floats to floats, if the native table has it."""
    if node is not None and is_op(node, f"{DOMAIN}:AffineHardSwish"):
        return Operation(node.op_type, (node.input(0),), node.attribute("alpha"), node.attribute("beta"))
    if node is None or not (operands := _operands(node)) or not all(map(is_float, operands)):
        return None
    if node.op_type == "Clip":
        low, high = _clip_bound(node, 1, "min", -math.inf), _clip_bound(node, 2, "max", math.inf)
        return None if math.isnan(low) or math.isnan(high) else Operation("Clip", operands[:1], low, high)
    if node.op_type == "Gelu":
        name = {"none": "Gelu", "tanh": "GeluTanh"}.get(node.attribute("approximate"))
        return Operation(name, operands) if name else None
    name = "Add" if node.op_type == "Sum" else node.op_type
    native = _NATIVE.get(name)
    if native is None or not native["standard"] or native["inputs"] != len(operands):
        return None
    if not set(node.attributes) <= set(native["attributes"]):
        return None
    return Operation(name, operands, *map(node.attribute, native["attributes"]))


def chain_operation(node: Node | None) -> Operation | None:
    """Returns what a chain does for the node: arithmetic, a comparison, logic, a selection or a Cast."""
    if node is None or not (operands := _operands(node)):
        return arithmetic(node)
    if node.op_type == "Cast":
        name = _CASTS.get(node.outputs[0].dtype)
        return Operation(name, operands) if name and operands[0].dtype in _READABLE else None
    if _LOGICAL.get(node.op_type) == tuple(value.dtype for value in operands):
        return Operation(node.op_type, operands)
    return arithmetic(node)


def activation(node: Node | None) -> Operation | None:
    found = arithmetic(node)
    return found if found and len(found.operands) == 1 else None


def activation_after(editor: Editor, value: Value) -> tuple[Operation, Value] | None:
    """Returns the activation that alone reads this value, and its result, if it may be fused."""
    node = value.consumers[0] if value.uses == 1 and value.consumers else None
    function = activation(node)
    if node and function and function.operands[0] is value and editor.may_remove(node):
        return function, node.outputs[0]
    return None
