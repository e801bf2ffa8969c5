"""softmax(query @ key * scale + mask) @ value, with the Transposes and head repeats around it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnx_light import DType, Editor, Node, Schema, Value, pattern

from .. import order
from ..matching import DOMAIN, both_ways, permutation, private, reader, scalar, source


@dataclass
class _Operand:
    value: Value
    perm: list[int]
    scale: float = 1.0


def _unscaled(value: Value) -> tuple[Value, float] | None:
    node = private(value, "Mul", "Div")
    for x, constant in both_ways(node):
        number = scalar(constant, x)
        if node and number and 1e-6 < abs(number) < 1e6 and (node.op_type == "Mul" or x is node.inputs[0]):
            return x, number if node.op_type == "Mul" else 1 / number
    return None


def _operand(value: Value, perm: list[int], *, scaled: bool = True) -> _Operand:
    """Looks back through Transposes and constant factors."""
    found = _Operand(value, perm)
    while True:
        transpose = source(found.value, "Transpose")
        if transpose and (first := permutation(transpose)):
            found.value, found.perm = transpose.input(0), [first[axis] for axis in found.perm]
        elif scaled and (before := _unscaled(found.value)):
            found.value, found.scale = before[0], found.scale * before[1]
        else:
            return found


def _merge(operand: _Operand) -> tuple[Node | None, tuple[Any, ...] | None, list[int]]:
    """The Reshape that makes an operand, the shape that it stands for, and the operand's perm from there.

    Exporters swap the last two axes with batch and heads flattened, and that flattening swallows the Reshape.
    """
    last, shape = source(operand.value, "Reshape"), operand.value.shape
    swap = last and source(last.input(0), "Transpose")
    if swap and permutation(swap) == [0, 2, 1] and shape and len(shape) == 4:
        batch, heads, size, length = shape
        if swap.input(0).shape == (batch * heads, length, size):
            perm = [(0, 1, 3, 2)[axis] for axis in operand.perm]
            return source(swap.input(0), "Reshape"), (batch, heads, length, size), perm
    return last, shape, operand.perm


def _unrepeated(operand: _Operand) -> tuple[Value, int, list[int]] | None:
    """The heads, the count and their perm, if each is repeated by Unsqueeze, Expand and Reshape."""
    merge, merged, perm = _merge(operand)
    expand = merge and source(merge.input(0), "Expand")
    lift = expand and source(expand.input(0), "Unsqueeze", "Reshape")
    if not expand or not lift or operand.perm[:2] != [0, 1]:
        return None
    heads, wide = lift.input(0), expand.outputs[0].shape
    if (
        heads.shape is None
        or len(heads.shape) != 4
        or wide is None
        or len(wide) != 5
        or not isinstance(wide[2], int)
    ):
        return None
    batch, count, *rest = heads.shape
    shapes = lift.outputs[0].shape, wide, merged
    expected = (batch, count, 1, *rest), (batch, count, wide[2], *rest), (batch, count * wide[2], *rest)
    return (heads, wide[2], perm) if shapes == expected and wide[2] > 0 else None


def _scores(value: Value) -> tuple[Node, float] | None:
    scale = 1.0
    while before := _unscaled(value):
        value, scale = before[0], scale * before[1]
    product = private(value, "MatMul")
    return (product, scale) if product else None


def _masked_scores(logits: Value, most: int = 2) -> tuple[Node, float, list[Value]] | None:
    """The product, its factor, and what is added to it, such as a position bias and a padding mask."""
    if found := _scores(logits):
        return *found, []
    for rest, mask in both_ways(private(logits, "Add")) if most else ():
        if mask.rank is not None and (inner := _masked_scores(rest, most - 1)):
            return inner[0], inner[1], [*inner[2], mask]
    return None


def _weights(softmax: Node) -> tuple[Value, bool]:
    """The softmax's result, after NaN has been replaced by 0 if it is."""
    weights = softmax.outputs[0]
    for where in weights.consumers if weights.uses == 2 else ():
        if where.op_type == "Where" and not where.domain and where.inputs[2] is weights:
            test = private(where.inputs[0], "IsNaN")
            if test and test.input(0) is weights and scalar(where.inputs[1], weights) == 0:
                return where.outputs[0], True
    return weights, False


@pattern("Softmax", order=order.ATTENTION)
def attention(editor: Editor, node: Node) -> None:
    logits, rank = node.input(0), node.input(0).rank
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    if logits.dtype != DType.FLOAT or rank not in (2, 3, 4) or rank is None or axis not in (-1, rank - 1):
        return
    scores = _masked_scores(logits)
    weights, zero_undefined = _weights(node)
    blend = reader(weights, "MatMul")
    if scores is None or blend is None or blend.inputs[1] is weights:
        return
    compare, scale, masks = scores
    if any(value.rank != rank for value in (compare.input(0), compare.input(1), blend.input(1))):
        return

    plain = list(range(rank))
    query = _operand(compare.input(0), plain)
    key = _operand(compare.input(1), [*plain[:-2], rank - 1, rank - 2])
    value = _operand(blend.input(1), plain, scaled=False)
    group, keys, values = 1, _unrepeated(key), _unrepeated(value)
    if keys and values and keys[1] == values[1] and (keys[0].shape or ())[1] == (values[0].shape or ())[1]:
        group = keys[1]
        before = _operand(keys[0], keys[2])
        key = _Operand(before.value, before.perm, key.scale * before.scale)
        value = _operand(values[0], values[2], scaled=False)

    result, output_perm = blend.outputs[0], plain
    transpose = reader(result, "Transpose")
    if transpose and (last := permutation(transpose)) and last[-1] == rank - 1:
        result, output_perm = transpose.outputs[0], last
    scale *= query.scale * key.scale
    if 1e-12 < abs(scale) < 1e12:
        mask = editor.op("Add", *masks) if len(masks) == 2 else next(iter(masks), None)
        fused = editor.op(
            "FusedAttention",
            query.value,
            key.value,
            value.value,
            mask,
            domain=DOMAIN,
            scale=scale,
            group=group,
            zero_undefined=int(zero_undefined),
            query_perm=query.perm,
            key_perm=key.perm,
            value_perm=value.perm,
            output_perm=output_perm,
        )
        editor.replace(result, fused)


def _infer(node: Node) -> list[tuple[DType, Any]]:
    """Only the type and the rank: the value that it replaces brings its shape along."""
    rank = 3 if node.attributes.get("output_heads") else len(node.attributes["output_perm"])
    return [(DType.FLOAT, [None] * rank), *[(DType.FLOAT, [None] * 4)] * 2]


REWRITES = [attention]
SCHEMAS = [Schema("FusedAttention", DOMAIN, _infer)]
