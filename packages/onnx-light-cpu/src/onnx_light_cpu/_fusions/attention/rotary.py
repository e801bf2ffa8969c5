"""Spelled-out rotary position embedding becomes `Rotate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, Value, pattern

from .. import order
from ..matching import DOMAIN, both_ways, broadcast, permutation, private, source
from .decoder import BY_HEADS, merged_heads


def _half(value: Value | None) -> tuple[Value, int] | None:
    """(x, 0 or 1) if the value is that half of the features of x."""
    node = value.producer if value else None
    if value is None or node is None or node.domain or node.op_type not in ("Slice", "Split"):
        return None
    x = node.input(0)
    if x.shape is None or len(x.shape) != 4 or not isinstance(size := x.shape[3], int) or size % 2:
        return None
    if value.shape != (*x.shape[:3], size // 2) or size == 0:
        return None
    if node.op_type == "Split":
        return (x, node.outputs.index(value)) if len(node.outputs) == 2 else None
    starts, axes, steps = node.ints("starts", 1), node.ints("axes", 3), node.ints("steps", 4)
    if axes not in ([3], [-1]) or steps not in ([], [1]) or starts not in ([0], [size // 2], [-size // 2]):
        return None
    return x, int(starts != [0])


def _joined(node: Node | None) -> list[Value | None] | None:
    """The two inputs of a Concat along the features."""
    return node.inputs if node and len(node.inputs) == 2 and node.attributes.get("axis") in (3, -1) else None


def _swapped(value: Value) -> Value | None:
    """x, if the value is concat(-second half of x, first half)."""
    parts = _joined(private(value, "Concat"))
    negation = private(parts[0], "Neg") if parts else None
    second = _half(negation.input(0)) if negation else None
    return second[0] if parts and second and second[1] and _half(parts[1]) == (second[0], 0) else None


def _product_of_half(value: Value | None) -> tuple[Value, int, Value] | None:
    return next(((*half, table) for a, table in both_ways(private(value, "Mul")) if (half := _half(a))), None)


def _replace(editor: Editor, result: Value, x: Value, cos: Value, sin: Value, parts: int) -> None:
    """The tables cover one of `parts` equal parts of the features."""
    size = (x.shape or ())[3]
    shapes = [table.shape or () for table in (cos, sin)]
    if x.dtype != DType.FLOAT or not all(
        0 < len(shape) <= 4 and shape[-1] * parts == size for shape in shapes
    ):
        return
    transposed = permutation(source(x, "Transpose")) == BY_HEADS and x.producer
    alike = all(len(shape) < 3 or shape[-3] == 1 for shape in shapes)
    # Ahead of the Transpose that splits the heads, which attention then takes in.
    if transposed and alike and (found := merged_heads(transposed.input(0))):
        turned = editor.op("Rotate", found[0], cos, sin, domain=DOMAIN, num_heads=found[1])
        split = editor.op("Reshape", turned, np.array([0, 0, found[1], size], np.int64))
        editor.replace(result, editor.op("Transpose", split, perm=BY_HEADS))
    else:
        editor.replace(result, editor.op("Rotate", x, cos, sin, domain=DOMAIN))


@pattern("Add", order=order.CANONICAL)
def rotary_embedding(editor: Editor, node: Node) -> None:
    """x * cos + concat(-x2, x1) * sin"""
    for straight, crossed in both_ways(node):
        for swapped, sin in both_ways(private(crossed, "Mul")):
            x = _swapped(swapped)
            for same, cos in both_ways(private(straight, "Mul") if x else None):
                if same is x:
                    return _replace(editor, node.outputs[0], same, cos, sin, 1)


@pattern("Concat", order=order.CANONICAL)
def rotary_embedding_by_halves(editor: Editor, node: Node) -> None:
    """concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin)"""
    parts = _joined(node)
    first, second = (private(parts[0], "Sub"), private(parts[1], "Add")) if parts else (None, None)
    if first is None or second is None:
        return
    a, b = _product_of_half(first.optional(0)), _product_of_half(first.optional(1))
    if a is None or b is None or a[:2] != (b[0], 0) or b[1] != 1:
        return
    x, cos, sin = a[0], a[2], b[2]
    if {_product_of_half(value) for value in second.inputs} == {(x, 1, cos), (x, 0, sin)}:
        _replace(editor, node.outputs[0], x, cos, sin, 2)


def _infer(node: Node) -> list[tuple[DType, Any]]:
    x, *tables = (node.input(i).shape or () for i in range(3))
    merged = len(x) == 3
    outer = broadcast((x[0], 1, x[1]) if merged else x[:3], *(table[:-1] for table in tables)) or []
    return [(DType.FLOAT, (outer[0], outer[2], x[2]) if merged else (*outer, x[3]))]


REWRITES = [rotary_embedding, rotary_embedding_by_halves]
SCHEMAS = [Schema("Rotate", DOMAIN, _infer)]
