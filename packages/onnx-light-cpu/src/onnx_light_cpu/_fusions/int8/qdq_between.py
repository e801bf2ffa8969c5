"""The nodes between quantized products read and write 8 bits, with the results that they give in float."""

from __future__ import annotations

from typing import Any

from onnx_light import DType, Editor, Node, Schema, pattern

from .. import order
from ..elementwise.operations import BINARY, activation, operation
from ..matching import DOMAIN, is_op, private, reader, same_shape
from .matching import dequantized_from, quantized_by

_MOVES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose")
_MAX_POOL = f"{DOMAIN}:ChannelsLastMaxPool"


@pattern("Transpose", order=order.LAYOUT + 10)
def transposed_operand(editor: Editor, node: Node) -> None:
    """A sum with a channels-last tensor has its other operand transposed, which would hide its scale."""
    before = private(node.input(0), "DequantizeLinear")
    if before and dequantized_from(node.input(0)) and reader(node.outputs[0], *BINARY):
        moved = editor.like(node, before.input(0))
        editor.replace(node.outputs[0], editor.like(before, moved, *before.inputs[1:]))


@pattern("QuantizeLinear", order=order.EPILOGUE + 1)
def quantized_movement(editor: Editor, node: Node) -> None:
    """Nodes that only pick values work on the bytes, if those keep their scale and zero point."""
    to, chain, value = quantized_by(node), [], node.input(0)
    while link := private(value, *_MOVES, _MAX_POOL):
        chain.append(link)
        value = link.input(0)
    x = dequantized_from(value)
    if to is None or x is None or not x.same_grid(to):
        return
    new = x.value
    for link in reversed(chain):
        if is_op(link, _MAX_POOL):
            new = editor.op("ChannelsLastQuantizedMaxPool", new, domain=DOMAIN, **link.attributes)
        else:
            new = editor.like(link, new, *link.inputs[1:])
    editor.replace(to.value, new)


@pattern("QuantizeLinear", order=order.EPILOGUE + 2)
def quantized_elementwise(editor: Editor, node: Node) -> None:
    to, value, attributes = quantized_by(node), node.input(0), {}
    if value.uses == 1 and (function := activation(value.producer)):
        value, attributes = function.operands[0], function.as_attributes()
    operands = [value]
    if value.uses == 1 and (found := operation(value.producer)) and len(found.operands) == 2:
        operands, attributes["operation"] = list(found.operands), found.name
        if not same_shape(*operands):
            return
    inputs = [x for operand in operands if (x := dequantized_from(operand))]
    if to and len(inputs) == len(operands):
        first, second = inputs[0], inputs[1] if len(inputs) > 1 else ()
        new = editor.op(
            "QuantizedElementwise", *first, to.scale, to.zero, *second, domain=DOMAIN, **attributes
        )
        editor.replace(to.value, new)


@pattern(f"{DOMAIN}:ChannelsLastGlobalAveragePool", order=order.EPILOGUE + 1)
def quantized_mean(editor: Editor, node: Node) -> None:
    if x := dequantized_from(node.input(0)):
        editor.replace(node.outputs[0], editor.op("ChannelsLastQuantizedMean", *x, domain=DOMAIN))


def _unsized(node: Node) -> list[None] | None:
    rank = node.input(0).rank
    return None if rank is None else [None] * rank


def _infer_elementwise(node: Node) -> list[tuple[DType, Any]]:
    return [(node.input(4).dtype, node.input(0).shape)]


REWRITES = [transposed_operand, quantized_movement, quantized_elementwise, quantized_mean]
SCHEMAS = [
    Schema("QuantizedElementwise", DOMAIN, _infer_elementwise),
    Schema("ChannelsLastQuantizedMaxPool", DOMAIN, lambda node: [(node.input(0).dtype, _unsized(node))]),
    Schema("ChannelsLastQuantizedMean", DOMAIN, lambda node: [(DType.FLOAT, _unsized(node))]),
]
