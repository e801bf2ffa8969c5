"""com.microsoft's Attention becomes three products, packed and merged like others, and MultiHeadAttention."""

from __future__ import annotations

import numpy as np

from onnx_light import Editor, pattern
from onnx_light.patterns import Match, constant, op, value

from ..matching import is_float

_MICROSOFT = "com.microsoft"
_SHARED_ATTRIBUTES = {"num_heads", "mask_filter_value", "scale", "unidirectional"}
_ATTENTION = op(
    f"{_MICROSOFT}:Attention",
    value("x", where=lambda x: is_float(x) and x.rank == 3),
    constant("weights", where=lambda weights: weights.ndim == 2),
    constant("bias") | None,
    value("mask") | None,
    value("past", where=lambda past: past.rank == 5 and (past.shape or ())[0] == 2) | None,
    value("attention bias") | None,
)


@pattern(_ATTENTION)
def projecting_attention(editor: Editor, match: Match) -> None:
    node, weights, bias, past = match.nodes[0], match.array("weights"), match.get("bias"), match.get("past")
    attributes = {name: setting for name, setting in node.attributes.items() if name in _SHARED_ATTRIBUTES}
    others = set(node.attributes) - {*_SHARED_ATTRIBUTES, "qkv_hidden_sizes"}
    if len(node.outputs) > 2 or any(node.attributes[name] for name in others):
        return
    width = weights.shape[1]
    sizes = node.attributes.get("qkv_hidden_sizes") or [width // 3] * 3
    if len(sizes) != 3 or min(sizes) <= 0 or sum(sizes) != width or (bias and bias.shape != (width,)):
        return
    cuts = np.cumsum(sizes[:2])
    parts = [
        editor.op("MatMul", match["x"], np.ascontiguousarray(part)) for part in np.split(weights, cuts, 1)
    ]
    if bias:
        parts = [
            editor.op("Add", *pair) for pair in zip(parts, np.split(match.array("bias"), cuts), strict=True)
        ]
    pasts = [editor.op("Gather", past, np.int64(i)) for i in range(2)] if past else []
    inputs = *parts, None, match.get("mask"), match.get("attention bias"), *pasts
    gives_present = len(node.outputs) == 2 and node.outputs[1].uses > 0
    count = 3 if gives_present else 1
    y = editor.op("MultiHeadAttention", *inputs, domain=_MICROSOFT, outputs=count, **attributes)
    if gives_present and y.producer:
        halves = (editor.op("Unsqueeze", half, np.zeros(1, np.int64)) for half in y.producer.outputs[1:])
        editor.replace(node.outputs, [y, editor.op("Concat", *halves, axis=0)])
    else:
        editor.replace(match.result, y)
