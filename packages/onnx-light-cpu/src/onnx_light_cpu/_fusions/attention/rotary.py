"""Spelled-out rotary position embedding becomes `Rotate`."""

from __future__ import annotations

from functools import partial

import numpy as np

from onnx_light import DType, Editor, Node, Schema, broadcast, pattern
from onnx_light.patterns import Match, Pattern, op, value

from ..matching import DOMAIN, OutputTypes, is_float, permutation, source
from .decoder import BY_HEADS, merged_heads


def _gives_half(index: int, node: Node) -> bool:
    """Returns whether a Slice or a Split cuts the first (0) or the second (1) half out of the features."""
    shape = node.input(0).shape
    if shape is None or len(shape) != 4 or not isinstance(size := shape[3], int) or size % 2 or size == 0:
        return False
    if node.outputs[0].shape != (*shape[:3], size // 2):
        return False
    if node.op_type == "Split":
        return len(node.outputs) == 2
    starts, axes, steps = node.ints("starts", 1), node.ints("axes", 3), node.ints("steps", 4)
    usual_starts = ([size // 2], [-size // 2]) if index else ([0],)
    return axes in ([3], [-1]) and steps in ([], [1]) and starts in usual_starts


def _half(x: Pattern, index: int) -> Pattern:
    test = partial(_gives_half, index)
    sliced = op("Slice", x, ..., where=test, shared=True)
    return sliced | op("Split", x, ..., where=test, shared=True, output=index)


def _concat(first: Pattern, second: Pattern) -> Pattern:
    return op("Concat", first, second, axis=lambda axis: axis in (3, -1))


_X, _COS, _SIN = value("x", where=is_float), value("cos"), value("sin")
_X1, _X2 = _half(_X, 0), _half(_X, 1)
_WHOLE = _concat(-_X2, _X1) * _SIN + _X * _COS
_BY_HALVES = _concat(_X1 * _COS - _X2 * _SIN, _X2 * _COS + _X1 * _SIN).named("by halves")


@pattern(_WHOLE | _BY_HALVES)
def rotary_embedding(editor: Editor, match: Match) -> None:
    x, tables = match["x"], (match["cos"], match["sin"])
    size, shapes = (x.shape or ())[3], [table.shape or () for table in tables]
    tables_per_row = 2 if match.get("by halves") else 1
    if not all(0 < len(shape) <= 4 and shape[-1] * tables_per_row == size for shape in shapes):
        return
    transpose = source(x, "Transpose")
    heads_share_tables = all(len(shape) < 3 or shape[-3] == 1 for shape in shapes)
    merged = merged_heads(transpose.input(0)) if transpose and permutation(transpose) == BY_HEADS else None
    if merged and heads_share_tables:
        # The rotation moves ahead of the nodes that split the heads, which attention then takes in.
        rows, heads = merged
        rotated = editor.op("Rotate", rows, *tables, domain=DOMAIN, num_heads=heads)
        split = editor.op("Reshape", rotated, np.array([0, 0, heads, size], np.int64))
        editor.replace(match.result, editor.op("Transpose", split, perm=BY_HEADS))
    else:
        editor.replace(match.result, editor.op("Rotate", x, *tables, domain=DOMAIN))


def _infer(node: Node) -> OutputTypes:
    x, cos, sin = (node.input(i).shape or () for i in range(3))
    if len(x) == 3:  # It is [batch, position, head * feature].
        batch, _, length = broadcast((x[0], 1, x[1]), cos[:-1], sin[:-1])
        return [(DType.FLOAT, (batch, length, x[2]))]
    return [(DType.FLOAT, (*broadcast(x[:3], cos[:-1], sin[:-1]), x[3]))]


SCHEMAS = [Schema("Rotate", DOMAIN, _infer)]
