"""Attention and QAttention become three products, packed and merged like others, and MultiHeadAttention."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from onnx_light import Array, Editor, Node, Value, pattern
from onnx_light.patterns import Match, constant, op, value

from ..int8.matching import Operands, is_single
from ..matching import DOMAIN, is_float

_MICROSOFT = "com.microsoft"
_SHARED_ATTRIBUTES = {"num_heads", "mask_filter_value", "scale", "unidirectional"}
_WEIGHTS = constant("weights", where=lambda weights: weights.ndim == 2)
_MASK = value("mask") | None
_PAST = value("past", where=lambda past: past.rank == 5 and (past.shape or ())[0] == 2) | None
_ATTENTION = op(
    f"{_MICROSOFT}:Attention",
    value("x", where=lambda x: is_float(x) and x.rank == 3),
    _WEIGHTS,
    constant("bias") | None,
    _MASK,
    _PAST,
    value("attention bias") | None,
)
_QUANTIZED_ATTENTION = op(
    f"{_MICROSOFT}:QAttention",
    value("x", where=lambda x: x.rank == 3),
    _WEIGHTS,
    constant("bias"),
    value("x scale", where=is_single),
    constant("weight scale"),
    _MASK,
    value("x zero") | None,
    constant("weight zero") | None,
    _PAST,
)


def _columns(node: Node, match: Match) -> list[slice] | None:
    """Returns the columns of the weights that give Q, K and V, or None if the node cannot be fused."""
    width, bias = match.array("weights").shape[1], match.get("bias")
    others = set(node.attributes) - {*_SHARED_ATTRIBUTES, "qkv_hidden_sizes"}
    if len(node.outputs) > 2 or any(node.attributes[name] for name in others):
        return None
    sizes = node.attributes.get("qkv_hidden_sizes") or [width // 3] * 3
    if len(sizes) != 3 or min(sizes) <= 0 or sum(sizes) != width or (bias and bias.shape != (width,)):
        return None
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _part(match: Match, name: str, columns: slice) -> Array | None:
    """Returns some columns of a constant. One number stands for all the columns."""
    if match.get(name) is None:
        return None
    whole = match.array(name)
    return whole if whole.size == 1 else np.ascontiguousarray(whole[..., columns])


def _attend(editor: Editor, match: Match, projections: list[Value], attention_bias: Value | None) -> None:
    node, past = match.nodes[0], match.get("past")
    attributes = {name: setting for name, setting in node.attributes.items() if name in _SHARED_ATTRIBUTES}
    pasts = [editor.op("Gather", past, np.int64(i)) for i in range(2)] if past else []
    inputs = *projections, None, match.get("mask"), attention_bias, *pasts
    gives_present = len(node.outputs) == 2 and node.outputs[1].uses > 0
    count = 3 if gives_present else 1
    y = editor.op("MultiHeadAttention", *inputs, domain=_MICROSOFT, outputs=count, **attributes)
    if gives_present and y.producer:
        halves = (editor.op("Unsqueeze", half, np.zeros(1, np.int64)) for half in y.producer.outputs[1:])
        editor.replace(node.outputs, [y, editor.op("Concat", *halves, axis=0)])
    else:
        editor.replace(match.result, y)


@pattern(_ATTENTION)
def projecting_attention(editor: Editor, match: Match) -> None:
    projections = []
    for columns in _columns(match.nodes[0], match) or ():
        product = editor.op("MatMul", match["x"], _part(match, "weights", columns))
        bias = _part(match, "bias", columns)
        projections.append(product if bias is None else editor.op("Add", product, bias))
    if projections:
        _attend(editor, match, projections, match.get("attention bias"))


@pattern(_QUANTIZED_ATTENTION)
def quantized_attention(editor: Editor, match: Match) -> None:
    grid_shapes = (), (1,), match.array("weights").shape[1:]
    if any(
        part and part.shape not in grid_shapes for part in map(match.get, ("weight scale", "weight zero"))
    ):
        return
    if not is_float(match["bias"]):
        return
    projections = []
    for columns in _columns(match.nodes[0], match) or ():
        weights = (_part(match, name, columns) for name in ("weights", "weight scale", "weight zero"))
        operands = Operands(match["x"], match["x scale"], match.get("x zero"), *weights)
        operands = operands._replace(bias=_part(match, "bias", columns))
        projections.append(editor.op("QuantizedLinear", *operands, domain=DOMAIN))
    if projections:
        _attend(editor, match, projections, None)
