"""softmax(query @ key * scale + mask) @ value, with the Transposes and head repeats around it."""

from __future__ import annotations

import math
from typing import NamedTuple

from onnx_light import DType, Editor, Node, Schema, Value, pattern
from onnx_light.patterns import Match, Pattern, op, scalar, value

from ..matching import DOMAIN, OutputTypes, Shapes, is_float, is_last_axis, permutation, source

# The kernel applies all factors at once, after the product. A factor far from 1 stays in the graph, because
# the product could overflow without it. The limit is tighter for those that come before the product.
_LARGEST_OPERAND_FACTOR, _LARGEST_SCORE_FACTOR = 256.0, 1e6


def _scaled(x: Pattern, name: str) -> Pattern:
    return op(["Mul", "Div"], x, scalar(f"{name} constant")).named(name)


def _factor(match: Match, name: str) -> float:
    """Returns what the `_scaled` of this name multiplies by, which is 1 if it is absent."""
    if match.get(name) is None:
        return 1.0
    number = match.number(f"{name} constant")
    if match.node(name).op_type == "Mul":
        return number
    return 1 / number if number else math.inf


def _is_within(factor: float, limit: float) -> bool:
    return 1 / limit <= abs(factor) <= limit


def _acts_on_rows(softmax: Node) -> bool:
    return is_last_axis(softmax.attribute("axis"), softmax.input(0))


def _keeps_last_axis(transpose: Node) -> bool:
    order = permutation(transpose)
    return order is not None and order[-1:] == [len(order) - 1]


_PRODUCT = op("MatMul", value("query", where=is_float), value("key"))
_SCORES = _scaled(_scaled(_PRODUCT, "inner") | _PRODUCT, "outer") | _PRODUCT
_LOGITS = _SCORES.optionally("Add", value("position bias")).optionally("Add", value("mask"))
_WEIGHTS = op("Softmax", _LOGITS, where=_acts_on_rows).named("weights")
_GUARDED = op("Where", op("IsNaN", op("Softmax", ...).named("weights")), 0, _WEIGHTS).named("guarded")
_ATTENTION = op("MatMul", _GUARDED | _WEIGHTS, value("value")).named("blend")

_SCALED_OPERAND = _scaled(value("x"), "factor")
_LIFTED = op(["Unsqueeze", "Reshape"], value("heads"), ..., shared=True).named("lifted")
_REPEATED = op("Reshape", op("Expand", _LIFTED, ..., shared=True).named("expanded"), ...)
# Exporters swap the last two axes with batch and heads flattened into one.
_SWAPPED = op("Reshape", op("Transpose", value("flat"), perm=[0, 2, 1], shared=True), ...)


class _Operand(NamedTuple):
    """It stands for transpose(value, perm) * scale."""

    value: Value
    perm: list[int]
    scale: float = 1.0


def _look_back(operand: _Operand, *, factors: bool) -> _Operand:
    """Follows an operand back through Transposes, and through constant factors if asked to."""
    while True:
        x, perm, scale = operand
        transpose = source(x, "Transpose")
        if transpose and (first := permutation(transpose)):
            operand = _Operand(transpose.input(0), [first[axis] for axis in perm], scale)
        elif factors and x.uses == 1 and (match := _SCALED_OPERAND.match(x)):
            scale *= _factor(match, "factor")
            if not _is_within(scale, _LARGEST_OPERAND_FACTOR):
                return operand
            operand = _Operand(match["x"], perm, scale)
        else:
            return operand


def _before_repeat(operand: _Operand) -> tuple[_Operand, int] | None:
    """Returns the operand before Unsqueeze, Expand and Reshape repeated each head, and how often they did."""
    x, perm, shape = operand.value, operand.perm, operand.value.shape
    if shape is None or len(shape) != 4 or perm[:2] != [0, 1]:
        return None
    swapped = _SWAPPED.match(x)
    if swapped and swapped["flat"].shape == (shape[0] * shape[1], shape[3], shape[2]):
        x, perm, shape = swapped["flat"], [0, 1, perm[3], perm[2]], (*shape[:2], shape[3], shape[2])
    match = _REPEATED.match(x)
    if match is None or match["heads"].rank != 4 or match["expanded"].rank != 5:
        return None
    batch, heads, *rest = match["heads"].shape or ()
    group = (match["expanded"].shape or ())[2]
    if not isinstance(group, int) or group < 1 or shape != (batch, heads * group, *rest):
        return None
    if match["lifted"].shape != (batch, heads, 1, *rest):
        return None
    if match["expanded"].shape != (batch, heads, group, *rest):
        return None
    return _Operand(match["heads"], perm, operand.scale), group


@pattern(_ATTENTION.optionally("Transpose", where=_keeps_last_axis))
def attention(editor: Editor, match: Match) -> None:
    rank = match["weights"].rank
    if rank not in (2, 3, 4) or any(match[name].rank != rank for name in ("query", "key", "value")):
        return
    masks = [mask for name in ("position bias", "mask") if (mask := match.get(name))]
    factors = _factor(match, "inner"), _factor(match, "outer")
    if any(mask.rank is None for mask in masks):
        return
    if not all(_is_within(factor, _LARGEST_SCORE_FACTOR) for factor in factors):
        return

    plain = list(range(rank))
    queries = _look_back(_Operand(match["query"], plain), factors=True)
    keys = _look_back(_Operand(match["key"], [*plain[:-2], rank - 1, rank - 2]), factors=True)
    values = _look_back(_Operand(match["value"], plain), factors=False)
    group, shared_keys, shared_values = 1, _before_repeat(keys), _before_repeat(values)
    if shared_keys and shared_values and shared_keys[1] == shared_values[1]:
        key_heads, value_heads = ((found[0].value.shape or ())[1] for found in (shared_keys, shared_values))
        if key_heads == value_heads:
            keys, group = _look_back(shared_keys[0], factors=True), shared_keys[1]
            values = _look_back(shared_values[0], factors=False)

    fused = editor.op(
        "FusedAttention",
        queries.value,
        keys.value,
        values.value,
        editor.op("Add", *masks) if len(masks) == 2 else next(iter(masks), None),
        domain=DOMAIN,
        scale=math.prod(factors) * queries.scale * keys.scale,
        group=group,
        zero_undefined=int(match.get("guarded") is not None),
        query_perm=queries.perm,
        key_perm=keys.perm,
        value_perm=values.perm,
        output_perm=plain if match.result is match["blend"] else permutation(match.result.producer),
    )
    editor.replace(match.result, fused)


def _infer(node: Node) -> OutputTypes:
    """Gives only types and ranks. The sizes come from the values that the node replaces."""
    rank = 3 if node.attributes.get("output_heads") else len(node.attributes["output_perm"])
    past = node.optional(4)
    cache = past.dtype if past else DType.FLOAT, [None] * 4
    return [(DType.FLOAT, [None] * rank), cache, cache]


def _multiply_adds(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    if len(outputs) > 1:
        keys = outputs[1][2]
    else:
        keys = inputs[1][1 if node.attributes.get("key_heads") else node.attributes["key_perm"][-2]]
    return 2 * math.prod(outputs[0]) * keys


SCHEMAS = [Schema("FusedAttention", DOMAIN, _infer, multiply_adds=_multiply_adds)]
