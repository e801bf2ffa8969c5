"""Lets Resize keep the channels-last layout of the convolutions around it."""

from __future__ import annotations

from onnx_light import Node, Value

from .conv.layout import RULES, Layout, to_first, to_last


def _resize(layout: Layout, node: Node, rank: int) -> Value | None:
    """Only `axes` changes, so scales and sizes need not be known before the run."""
    x, axes = node.input(0), node.attributes.get("axes") or range(rank)
    if not layout.is_converted(x) or x.rank != rank or not all(-rank <= axis < rank for axis in axes):
        return None
    moved, editor = [to_first(rank)[axis] for axis in axes], layout.editor
    if node.op_type == "Resize" and node.opset >= 11:
        inputs = layout.last(x, rank), *node.inputs[1:]
        attributes = {name: value for name, value in node.attributes.items() if name != "axes"}
        return editor.op("Resize", *inputs, axes=moved, **attributes)
    scales = node.optional(1)
    if scales is None or scales.constant is None or scales.shape != (rank,):
        return None
    return editor.like(node, layout.last(x, rank), scales.constant[to_last(rank)])


RULES["", "Resize"] = RULES["", "Upsample"] = _resize
