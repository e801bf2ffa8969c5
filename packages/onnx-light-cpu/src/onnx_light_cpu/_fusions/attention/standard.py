"""Brings com.microsoft's attention operators to the forms that have native kernels."""

from __future__ import annotations

import numpy as np

from onnx_light import DType, Editor, Node, Value, pattern

from .. import order

_MICROSOFT = "com.microsoft"
_SHARED = {"num_heads", "mask_filter_value", "scale", "unidirectional"}


@pattern(
    *(f"{_MICROSOFT}:{name}" for name in ("GroupQueryAttention", "MultiHeadAttention", "RotaryEmbedding")),
    order=order.WIDEN - 1,
)
def widen_attention(editor: Editor, node: Node) -> None:
    """These compute float16 in float anyway, and round only their results."""
    given = [value for value in node.inputs if value]
    if not given or given[0].dtype != DType.FLOAT16 or any(value.dtype == DType.FLOAT for value in given):
        return
    inputs = [
        editor.op("Cast", value, to=int(DType.FLOAT)) if value and value.dtype == DType.FLOAT16 else value
        for value in node.inputs
    ]
    if new := editor.like(node, *inputs).producer:
        editor.replace(node.outputs, [editor.op("Cast", y, to=int(DType.FLOAT16)) for y in new.outputs])


@pattern(f"{_MICROSOFT}:Attention", order=order.CANONICAL)
def projecting_attention(editor: Editor, node: Node) -> None:
    """As three products, which are packed and merged like any others, and MultiHeadAttention."""
    x, weights, bias, mask, past, attention_bias, shared_length = map(node.optional, range(7))
    attributes = {name: value for name, value in node.attributes.items() if name in _SHARED}
    if x is None or x.dtype != DType.FLOAT or x.rank != 3 or shared_length or len(node.outputs) > 2:
        return
    if any(value for name, value in node.attributes.items() if name not in {*_SHARED, "qkv_hidden_sizes"}):
        return
    if weights is None or (matrix := weights.constant) is None or matrix.ndim != 2:
        return
    sizes = node.attributes.get("qkv_hidden_sizes") or [matrix.shape[1] // 3] * 3
    if len(sizes) != 3 or min(sizes) <= 0 or sum(sizes) != matrix.shape[1]:
        return
    if bias and (bias.constant is None or bias.shape != matrix.shape[1:]):
        return
    if past and (past.rank != 5 or (past.shape or ())[0] != 2):
        return
    cuts = np.cumsum(sizes[:2])
    parts = [editor.op("MatMul", x, np.ascontiguousarray(part)) for part in np.split(matrix, cuts, 1)]
    if bias and bias.constant is not None:
        parts = [editor.op("Add", *pair) for pair in zip(parts, np.split(bias.constant, cuts), strict=True)]
    pasts = [editor.op("Gather", past, np.int64(i)) for i in range(2)] if past else []
    stacks = len(node.outputs) == 2 and node.outputs[1].uses > 0
    inputs = *parts, None, mask, attention_bias, *pasts
    y = editor.op("MultiHeadAttention", *inputs, domain=_MICROSOFT, outputs=3 if stacks else 1, **attributes)
    new: list[Value] = [y]
    if stacks and y.producer:
        halves = (editor.op("Unsqueeze", half, np.zeros(1, np.int64)) for half in y.producer.outputs[1:])
        new.append(editor.op("Concat", *halves, axis=0))
    editor.replace(node.outputs[: len(new)], new)


REWRITES = [widen_attention, projecting_attention]
