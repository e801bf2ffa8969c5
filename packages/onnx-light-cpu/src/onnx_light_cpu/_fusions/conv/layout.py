"""Makes convolutions channels-last, and keeps that layout through the nodes between them.

Each converted node stands between two Transposes. The next one reads past the second, so that within a
network they all fall away. A rule says how an operator is converted, and element-wise ones need none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from onnx_light import Array, DType, Editor, Node, Rewrite, Schema, Trait, Value

from ..elementwise.operations import activation, activation_after
from ..matching import DOMAIN, is_float, permutation, private_source, source, unknown_sizes

# A rule gets a node and the rank of its result. It returns the channels-last result, or None to decline.
Rules: TypeAlias = dict[tuple[str, str], Callable[["Layout", Node, int], Value | None]]

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")


def to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


class Layout:
    """The sweep over one graph."""

    def __init__(self, editor: Editor, rules: Rules) -> None:
        self.editor = editor
        self._rules = rules
        self._converted: set[Value] = set()
        self._transposed: dict[Value, Value] = {}

    def is_converted(self, value: Value | None) -> bool:
        """Returns whether the value is made channels-last, and only then transposed."""
        return value in self._converted

    def last(self, value: Value, rank: int) -> Value | Array:
        """Returns the value as channels-last. It may have a lower rank if it is broadcast."""
        transpose = source(value, "Transpose")
        if transpose and permutation(transpose) == to_first(rank):
            return transpose.input(0)
        missing_axes = tuple(range(rank - len(value.shape or ())))
        if value.constant is not None:
            if value.constant.size == 1:
                return value
            return np.expand_dims(value.constant, missing_axes).transpose(to_last(rank))
        moved = self._transposed.get(value)
        if moved is None or not moved.uses or moved.rank != rank:
            full = (
                self.editor.op("Unsqueeze", value, np.array(missing_axes, np.int64))
                if missing_axes
                else value
            )
            moved = self._transposed[value] = self.editor.op("Transpose", full, perm=to_last(rank))
        return moved

    def _takes_any_layout(self, node: Node) -> bool:
        kernel = self.editor.kernel(node) if any(map(self.is_converted, node.inputs)) else None
        return kernel is not None and kernel.any_layout

    def convert(self, node: Node) -> None:
        rank = node.outputs[0].rank if node.outputs else None
        if rank not in (3, 4, 5):
            return
        rule = self._rules.get((node.domain, node.op_type))
        if rule is None and (Trait.ELEMENT_WISE in node.traits or self._takes_any_layout(node)):
            rule = _element_wise
        if rule is None or (new := rule(self, node, rank)) is None:
            return
        results = new.producer.outputs if new.producer else [new]
        for result, old in zip(results, node.outputs, strict=True):
            if old.shape is not None and len(old.shape) == rank:
                self.editor.assume(result, [old.shape[axis] for axis in to_last(rank)])
        restored = [self.editor.op("Transpose", result, perm=to_first(rank)) for result in results]
        if self.editor.replace(node.outputs, restored):
            self._converted.update(restored)


def _own_operator(layout: Layout, node: Node, rank: int, **attributes: Any) -> Value | None:
    """Makes the plugin's channels-last operator that has the same attributes."""
    x = node.input(0)
    if not is_float(x) or x.rank != rank or len(node.outputs) > 1:
        return None
    inputs = layout.last(x, rank), *node.inputs[1:]
    return layout.editor.op(
        f"ChannelsLast{node.op_type}", *inputs, domain=DOMAIN, **node.attributes, **attributes
    )


def _convolution(layout: Layout, node: Node, rank: int) -> Value | None:
    """One that an activation follows waits for it, since converting both at once is half the work."""
    return None if activation_after(layout.editor, node.outputs[0]) else _own_operator(layout, node, rank)


def float_pool(layout: Layout, node: Node, rank: int) -> Value | None:
    return _own_operator(layout, node, rank) if layout.is_converted(node.input(0)) else None


def _mean(layout: Layout, node: Node, rank: int) -> Value | None:
    x, axes = node.input(0), node.ints("axes", 1) or []
    is_spatial = sorted(axis + rank if axis < 0 else axis for axis in axes) == list(range(2, rank))
    if not layout.is_converted(x) or not is_float(x) or x.rank != rank or not is_spatial:
        return None
    return layout.editor.op("ChannelsLastGlobalAveragePool", layout.last(x, rank), domain=DOMAIN)


def _reshape(layout: Layout, node: Node, rank: int) -> Value | None:
    """Converts one that only regroups the pixels, as between an image and a sequence of tokens."""
    x, target, shape = node.input(0), node.optional(1), node.outputs[0].shape or ()
    if target is None or x.shape is None or x.rank not in (3, 4, 5) or x.shape[:2] != shape[:2]:
        return None
    channels, x_rank = shape[1], len(x.shape)
    if (
        permutation(source(x, "Transpose")) != to_first(x_rank)
        or not isinstance(channels, int)
        or not channels
    ):
        return None
    # A 0 in the target copies the size at its position, and the sizes of both move forward alike.
    others = layout.editor.op("Gather", target, np.array(to_last(rank)[:-1], np.int64))
    moved = layout.editor.op("Concat", others, np.array([channels], np.int64), axis=0)
    return layout.editor.like(node, layout.last(x, x_rank), moved)


def _element_wise(layout: Layout, node: Node, rank: int) -> Value | None:
    convolution = private_source(node.optional(0), *_CONVOLUTIONS)
    if convolution and not layout.editor.guard(node) and (function := activation(node)):
        return _own_operator(layout, convolution, rank, **function.as_attributes())
    inputs = [value for value in node.inputs if value is not None]
    converted_ranks = {value.rank for value in inputs if layout.is_converted(value)}
    if converted_ranks != {rank} or any(value.rank is None or value.rank > rank for value in inputs):
        return None
    moved = [value if value is None or value.rank == 0 else layout.last(value, rank) for value in node.inputs]
    return layout.editor.like(node, *moved)


def _moved_axis(axis: int, rank: int) -> int | None:
    return to_first(rank)[axis] if -rank <= axis < rank else None


def _concat(layout: Layout, node: Node, rank: int) -> Value | None:
    """It is converted if at least half of its inputs are."""
    parts = [value for value in node.inputs if value]
    axis = _moved_axis(node.attributes.get("axis", 1), rank)  # Before opset 4, the axis may be omitted.
    converted = sum(map(layout.is_converted, parts))
    if axis is None or any(part.rank != rank for part in parts) or 2 * converted < len(parts):
        return None
    return layout.editor.like(node, *(layout.last(part, rank) for part in parts), axis=axis)


def _split(layout: Layout, node: Node, rank: int) -> Value | None:
    x, axis = node.input(0), _moved_axis(node.attribute("axis") or 0, rank)
    if axis is None or not layout.is_converted(x):
        return None
    return layout.editor.like(node, layout.last(x, rank), *node.inputs[1:], axis=axis)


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


RULES: Rules = {
    **{("", name): _convolution for name in _CONVOLUTIONS},
    **{("", name): float_pool for name in _POOLS},
    ("", "Concat"): _concat,
    ("", "Pad"): _pad,
    ("", "ReduceMean"): _mean,
    ("", "Reshape"): _reshape,
    ("", "Slice"): _slice,
    ("", "Split"): _split,
}


def channels_last(rules: Rules) -> Rewrite:
    def sweep(editor: Editor) -> None:
        layout = Layout(editor, rules)
        for node in editor.nodes():
            layout.convert(node)

    return Rewrite("channels_last", sweep)


SCHEMAS = [
    Schema(f"ChannelsLast{name}", DOMAIN, lambda node: [(DType.FLOAT, unknown_sizes(node.input(0)))])
    for name in _POOLS
]
