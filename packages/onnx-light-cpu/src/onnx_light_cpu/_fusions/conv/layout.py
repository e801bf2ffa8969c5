"""Makes convolutions channels-last, and keeps that layout through the nodes between them.

Each converted node stands between two Transposes. The next one reads past the second, so that within a
network they all fall away. `RULES` says how a node is converted; other families add to it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_light import Array, DType, Editor, Node, Rewrite, Schema, Value

from .. import order
from ..elementwise.operations import BINARY, UNARY, activation, activation_after
from ..matching import DOMAIN, permutation, private, source

_CONVOLUTIONS = ("Conv", "ConvTranspose")


def to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


class Layout:
    """The sweep over one graph."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._converted: set[Value] = set()
        self._moved: dict[Value, Value] = {}

    def is_converted(self, value: Value | None) -> bool:
        """Whether it is made channels-last, and only then transposed."""
        return value in self._converted

    def last(self, value: Value, rank: int) -> Value | Array:
        """The value as channels-last; it may have a lower rank if it is broadcast."""
        transpose = source(value, "Transpose")
        if transpose and permutation(transpose) == to_first(rank):
            return transpose.input(0)
        if value.constant is not None:
            if value.constant.size == 1:
                return value
            return value.constant.reshape(
                (1,) * (rank - value.constant.ndim) + value.constant.shape
            ).transpose(to_last(rank))
        moved = self._moved.get(value)
        if moved is None or not moved.uses or moved.rank != rank:
            missing = np.arange(rank - len(value.shape or ()), dtype=np.int64)
            full = self.editor.op("Unsqueeze", value, missing) if missing.size else value
            moved = self._moved[value] = self.editor.op("Transpose", full, perm=to_last(rank))
        return moved

    def convert(self, node: Node) -> None:
        rule = RULES.get((node.domain, node.op_type))
        rank = node.outputs[0].rank if node.outputs else None
        if rule is None or rank is None or rank not in (3, 4) or (new := rule(self, node, rank)) is None:
            return
        results = new.producer.outputs if new.producer else [new]
        for result, old in zip(results, node.outputs, strict=True):
            if old.shape is not None and len(old.shape) == rank:
                self.editor.assume(result, [old.shape[axis] for axis in to_last(rank)])
        restored = [self.editor.op("Transpose", result, perm=to_first(rank)) for result in results]
        if self.editor.replace(node.outputs, restored):
            self._converted.update(restored)


Rule = Callable[[Layout, Node, int], Value | None]


def _own(layout: Layout, node: Node, rank: int, **attributes: Any) -> Value | None:
    """As the operator of ours that has the same attributes."""
    x = node.input(0)
    starts = node.op_type.startswith("Conv")
    if (
        x.dtype != DType.FLOAT
        or x.rank != rank
        or len(node.outputs) > 1
        or not (starts or layout.is_converted(x))
    ):
        return None
    inputs = layout.last(x, rank), *node.inputs[1:]
    return layout.editor.op(
        f"ChannelsLast{node.op_type}", *inputs, domain=DOMAIN, **node.attributes | attributes
    )


def _convolution(layout: Layout, node: Node, rank: int) -> Value | None:
    """One that an activation follows waits for it, since converting both at once is half the work."""
    return None if activation_after(layout.editor, node.outputs[0]) else _own(layout, node, rank)


def _activation(layout: Layout, node: Node, rank: int) -> Value | None:
    convolution = private(node.optional(0), *_CONVOLUTIONS)
    if convolution and (function := activation(node)):
        return _own(layout, convolution, rank, **function.as_attributes())
    return element_wise(layout, node, rank)


def _mean(layout: Layout, node: Node, rank: int) -> Value | None:
    x, axes = node.input(0), node.ints("axes", 1) or []
    spatial = sorted(axis + rank * (axis < 0) for axis in axes) == list(range(2, rank))
    if not layout.is_converted(x) or x.dtype != DType.FLOAT or x.rank != rank or not spatial:
        return None
    return layout.editor.op("ChannelsLastGlobalAveragePool", layout.last(x, rank), domain=DOMAIN)


def element_wise(layout: Layout, node: Node, rank: int) -> Value | None:
    inputs = [value for value in node.inputs if value is not None]
    if (
        not any(layout.is_converted(value) and value.rank == rank for value in inputs)
        or "axis" in node.attributes
    ):
        return None
    if any(value.rank is None or (layout.is_converted(value) and value.rank != rank) for value in inputs):
        return None
    moved = [value if value is None or value.rank == 0 else layout.last(value, rank) for value in node.inputs]
    return layout.editor.like(node, *moved)


def _moved_axis(axis: int, rank: int) -> int | None:
    return to_first(rank)[axis] if -rank <= axis < rank else None


def _along_axis(layout: Layout, node: Node, rank: int) -> Value | None:
    """Concat and Split."""
    data = [value for value in (node.inputs if node.op_type == "Concat" else node.inputs[:1]) if value]
    axis = _moved_axis(node.attributes.get("axis", int(node.op_type == "Concat")), rank)
    if (
        axis is None
        or any(value.rank != rank for value in data)
        or 2 * sum(map(layout.is_converted, data)) < len(data)
    ):
        return None
    return layout.editor.like(
        node, *(layout.last(v, rank) for v in data), *node.inputs[len(data) :], axis=axis
    )


def _slice(layout: Layout, node: Node, rank: int) -> Value | None:
    x, axes = node.input(0), [_moved_axis(axis, rank) for axis in node.ints("axes", 3) or ()]
    if not layout.is_converted(x) or node.opset < 10 or not axes or None in axes:
        return None
    moved = np.array(axes, node.input(3).dtype.numpy)
    return layout.editor.like(node, layout.last(x, rank), *node.inputs[1:3], moved, node.optional(4))


def _pad(layout: Layout, node: Node, rank: int) -> Value | None:
    x, pads = node.input(0), node.ints("pads", 1) or []
    if not layout.is_converted(x) or node.opset < 11 or len(pads) != 2 * rank or node.optional(3):
        return None
    moved = np.array(pads, np.int64).reshape(2, rank)[:, to_last(rank)].ravel()
    return layout.editor.like(node, layout.last(x, rank), moved, node.optional(2))


RULES: dict[tuple[str, str], Rule] = {
    **{("", name): _convolution for name in _CONVOLUTIONS},
    **{("", name): _own for name in ("MaxPool", "AveragePool", "GlobalAveragePool")},
    **{("", name): _activation for name in (*UNARY, "Clip", "Gelu")},
    **{("", name): element_wise for name in (*BINARY, "Sum", "Cast", "Elu", "Selu", "Mish")},
    **{("", name): _along_axis for name in ("Concat", "Split")},
    ("", "ReduceMean"): _mean,
    ("", "Slice"): _slice,
    ("", "Pad"): _pad,
}


def channels_last(editor: Editor) -> None:
    layout = Layout(editor)
    for node in editor.nodes():
        layout.convert(node)


def _infer(node: Node) -> Sequence[tuple[DType, Any]]:
    """Only the type and the rank: the sizes are those of the node that it replaces."""
    rank = node.input(0).rank
    return [(DType.FLOAT, None if rank is None else [None] * rank)]


REWRITES = [Rewrite("channels_last", channels_last, order.LAYOUT)]
SCHEMAS = [
    Schema(f"ChannelsLast{name}", DOMAIN, _infer)
    for name in ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool")
]
