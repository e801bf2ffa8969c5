"""How 8-bit nodes become channels-last."""

from __future__ import annotations

from onnx_light import Node, Value

from ..conv.layout import Layout, Rules, float_pool
from ..matching import DOMAIN
from .matching import BYTES, Operands, is_per_tensor


def _convolution(layout: Layout, node: Node, rank: int) -> Value | None:
    if node.op_type == "ConvInteger":
        operands = Operands(node.input(0), x_zero=node.optional(2), w=node.input(1), w_zero=node.optional(3))
    else:
        operands = Operands(*node.inputs)
    if operands.x.rank != rank or operands.addend:
        return None
    operands = operands._replace(x=layout.last(operands.x, rank))
    return layout.editor.op("ChannelsLastQuantizedConv", *operands, domain=DOMAIN, **node.attributes)


def _conversion(layout: Layout, node: Node, rank: int) -> Value | None:
    x = node.input(0)
    if not layout.is_converted(x) or not is_per_tensor(node):
        return None
    return layout.editor.like(node, layout.last(x, rank), *node.inputs[1:])


def _max_pool(layout: Layout, node: Node, rank: int) -> Value | None:
    x = node.input(0)
    if x.dtype not in BYTES:
        return float_pool(layout, node, rank)
    if x.rank != rank or len(node.outputs) > 1:
        return None
    return layout.editor.op(
        "ChannelsLastQuantizedMaxPool", layout.last(x, rank), domain=DOMAIN, **node.attributes
    )


RULES: Rules = {
    ("", "ConvInteger"): _convolution,
    ("", "QLinearConv"): _convolution,
    (DOMAIN, "QuantizedConv"): _convolution,
    ("", "QuantizeLinear"): _conversion,
    ("", "DequantizeLinear"): _conversion,
    ("", "MaxPool"): _max_pool,
}
