"""Spells a node from before opset 7 with later operators, so that nothing else need know its old meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.dtypes import Array, DType
from .._base.errors import ModelError
from .._graph import Node, Value

FIRST_MODERN_OPSET = 7
_HELPER_OPSET = 15  # of the nodes that prepare operands
_MOST_AXES = 64  # NumPy's limit
_ONE = np.ones(1, np.int64)


class _Replacement:
    """The nodes that stand for one old node."""

    def __init__(self, old: Node) -> None:
        self.old = old
        self.attributes = dict(old.attributes)
        """Those that the main new node gets."""
        self.attributes.pop("consumed_inputs", None)  # It only said which inputs might be overwritten.
        self.nodes: list[Node] = []

    def helper(self, op_type: str, *inputs: Value | Array, **attributes: Any) -> Value:
        name = f"{self.old.name}/{op_type}_{len(self.nodes)}"
        values = [item if isinstance(item, Value) else Value.of(item) for item in inputs]
        self.nodes.append(Node(name, "", op_type, _HELPER_OPSET, values, [Value(name)], attributes))
        return self.nodes[-1].outputs[0]

    def rank(self, value: Value) -> Value:
        """Returns the rank as a vector of one element."""
        return self.helper("Shape", self.helper("Shape", value))

    def main(
        self, inputs: Sequence[Value | None] | None = None, opset: int = FIRST_MODERN_OPSET
    ) -> list[Value]:
        """Adds the old node's operator at another opset, and returns its outputs."""
        old = self.old
        outputs = [Value(value.name) for value in old.outputs]
        self.nodes.append(
            Node(old.name, "", old.op_type, opset, inputs or old.inputs, outputs, self.attributes)
        )
        return list(outputs)


def _aligned(new: _Replacement, axis: int) -> Value:
    """Returns the second operand with axes of size 1 appended, so that it lines up at this axis."""
    if abs(axis) > _MOST_AXES:
        raise ValueError(f"axis {axis} is out of range")
    a, b = new.old.input(0), new.old.input(1)
    if a.rank is not None and b.rank is not None:
        missing = (a.rank - axis if axis >= 0 else -axis) - b.rank
        if axis >= a.rank and b.shape not in ((), (1,)) and new.old.op_type != "PRelu":
            raise ValueError(f"axis {axis} is out of range for rank {a.rank}")
        return new.helper("Unsqueeze", b, b.rank + np.arange(missing, dtype=np.int64)) if missing > 0 else b
    spanned = new.helper("Sub", new.rank(a), axis * _ONE) if axis >= 0 else -axis * _ONE
    count = new.helper("Max", new.helper("Sub", spanned, new.rank(b)), 0 * _ONE)
    ones = new.helper("ConstantOfShape", count, value=_ONE)
    return new.helper("Reshape", b, new.helper("Concat", new.helper("Shape", b), ones, axis=0), allowzero=1)


def _binary(new: _Replacement) -> list[Value]:
    broadcast, axis = new.attributes.pop("broadcast", 0), new.attributes.pop("axis", None)
    if not broadcast or axis is None:
        return new.main()
    return new.main([new.old.input(0), _aligned(new, axis), *new.old.inputs[2:]])


def _prelu(new: _Replacement) -> list[Value]:
    """The slope has one value for each channel."""
    return new.main([new.old.input(0), _aligned(new, 1), *new.old.inputs[2:]])


def _batch_normalization(new: _Replacement) -> list[Value]:
    is_test = new.attributes.pop("is_test", 0)
    if is_test and new.old.input(1).rank == 1:
        new.attributes.pop("spatial", None)  # It only says how the statistics were gathered.
    outputs = new.main()
    # From opset 7 on, asking for the statistics is what selects training.
    asks_for_statistics = any(value.name for value in outputs[1:])
    if is_test and asks_for_statistics:
        raise ModelError(f"{new.old} has is_test=1, and so cannot give the statistics of training")
    if not is_test and not asks_for_statistics:
        node = new.nodes[-1]
        running_mean = Value(f"{node.name}/mean")
        running_mean.producer = node
        node.outputs[1:] = [running_mean]
    return outputs


def _dropout(new: _Replacement) -> list[Value]:
    if new.attributes.pop("is_test", 0):
        return new.main()
    x, ratio = new.old.input(0), new.attributes.pop("ratio", 0.5)
    y, *masks = new.main([x, Value.of(np.float32(ratio)), Value.of(np.True_)], opset=12)
    return [y, *(new.helper("CastLike", mask, x) for mask in masks)]


def _cast(new: _Replacement) -> list[Value]:
    name = new.attributes.get("to", "")
    if name.upper() not in DType.__members__:
        raise ModelError(
            f"{new.old}: attribute 'to' must name an element type such as 'FLOAT', and is {name!r}"
        )
    new.attributes["to"] = int(DType[name.upper()])
    return new.main()


def _lp_pool(new: _Replacement) -> list[Value]:
    """Its exponent was a float."""
    exponent = new.attributes.get("p", 2.0)
    if not exponent.is_integer():
        raise ModelError(f"{new.old}: attribute 'p' must be a whole number, and is {exponent}")
    new.attributes["p"] = int(exponent)
    return new.main()


def _pad(new: _Replacement) -> list[Value]:
    if "paddings" in new.attributes:
        new.attributes["pads"] = new.attributes.pop("paddings")
    return new.main()


def _selu(new: _Replacement) -> list[Value]:
    """Its defaults had fewer digits."""
    new.attributes |= {name: new.old.attribute(name) for name in ("alpha", "gamma")}
    return new.main()


def _tile(new: _Replacement) -> list[Value]:
    """It repeated along one axis. Both numbers came as tensors of the input's type."""
    x = new.old.input(0)
    count, axis = (
        new.helper("Reshape", new.helper("Cast", new.old.input(index), to=int(DType.INT64)), _ONE)
        for index in (1, 2)
    )
    once = new.helper("ConstantOfShape", new.rank(x), value=_ONE)
    return new.main([x, new.helper("ScatterElements", once, axis, count)])


def _upsample(new: _Replacement) -> list[Value]:
    try:
        scales = [1.0, 1.0, new.attributes.pop("height_scale"), new.attributes.pop("width_scale")]
    except KeyError as name:
        raise ModelError(f"{new.old} lacks the attribute {name}, which is required") from None
    new.attributes["scales"] = scales
    if new.attributes.get("mode") == "bilinear":
        new.attributes["mode"] = "linear"
    return new.main()


def _without(attribute: str) -> Callable[[_Replacement], list[Value]]:
    """Makes the upgrade of an operator that has only lost an attribute which never changed a result."""

    def upgrade(new: _Replacement) -> list[Value]:
        new.attributes.pop(attribute, None)
        return new.main()

    return upgrade


_BINARY = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
# For each operator: the opset at which it got its present meaning, and the upgrade of a node before that.
_UPGRADES: dict[str, tuple[int, Callable[[_Replacement], list[Value]]]] = {
    **dict.fromkeys(_BINARY, (7, _binary)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (7, _without("output_sequence"))),
    **dict.fromkeys(["GlobalLpPool", "LpPool"], (2, _lp_pool)),
    "BatchNormalization": (7, _batch_normalization),
    "Cast": (6, _cast),
    "Dropout": (7, _dropout),
    "Gemm": (7, _without("broadcast")),
    "Pad": (2, _pad),
    "PRelu": (7, _prelu),
    "Selu": (6, _selu),
    "Tile": (6, _tile),
    "Upsample": (7, _upsample),
}
_LAST_OPSET_OF_CONSUMED_INPUTS = 5


def prepare_upgrade(node: Node) -> None:
    """Gives an old node a body, which replaces it unless a kernel takes the node as it is."""
    if node.op_type == "Concat" and node.opset < 4:
        node.attributes.setdefault("axis", 1)  # Only the text of its definition gives this default.
    changed_at, upgrade = _UPGRADES.get(node.op_type, (0, None))
    is_old = node.opset < changed_at
    if not is_old and (
        node.opset > _LAST_OPSET_OF_CONSUMED_INPUTS or "consumed_inputs" not in node.attributes
    ):
        return

    def body() -> tuple[list[Node], list[Value]]:
        new = _Replacement(node)
        try:
            outputs = upgrade(new) if is_old and upgrade else new.main(opset=node.opset)
        except ValueError as error:
            raise ModelError(f"{node}: {error}") from None
        return new.nodes, outputs

    node.body = body
