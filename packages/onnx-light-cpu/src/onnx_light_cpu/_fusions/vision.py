"""Lets Resize keep the channels-last layout of the convolutions around it."""

from __future__ import annotations

from typing import Any

from onnx_light import Node, Value

from .conv.layout import Layout, Rules, to_first, to_last


def _resize(layout: Layout, node: Node, rank: int) -> Value | None:
    x, axes = node.input(0), node.attributes.get("axes") or range(rank)
    if not layout.is_converted(x) or x.rank != rank or not all(-rank <= axis < rank for axis in axes):
        return None
    if node.op_type == "Resize" and node.opset >= 11:
        # Only `axes` changes, so scales and sizes need not be known before the run.
        attributes: dict[str, Any] = node.attributes | {"axes": [to_first(rank)[axis] for axis in axes]}
        return layout.editor.op("Resize", layout.last(x, rank), *node.inputs[1:], **attributes)
    scales = node.optional(1)
    if scales is None or scales.constant is None or scales.shape != (rank,):
        return None
    return layout.editor.like(node, layout.last(x, rank), scales.constant[to_last(rank)])


LAYOUT_RULES: Rules = {("", "Resize"): _resize, ("", "Upsample"): _resize}
