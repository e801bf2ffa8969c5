"""The nodes between quantized products read and write 8 bits, with the results that they give in float."""

from __future__ import annotations

from onnx_light import DType, Editor, Node, Schema, Trait, pattern

from ..elementwise.operations import activation, arithmetic
from ..matching import DOMAIN, OutputTypes, is_op, private_source, same_shape, unknown_sizes
from .matching import dequantized_from, quantized_by

_MAX_POOL = f"{DOMAIN}:ChannelsLastMaxPool"


@pattern("Transpose")
def transposed_operand(editor: Editor, node: Node) -> None:
    """A sum with a channels-last tensor has its other operand transposed, which would hide its scale."""
    before, result = private_source(node.input(0), "DequantizeLinear"), node.outputs[0]
    if before is None or not dequantized_from(node.input(0)) or result.is_output or result.uses != 1:
        return
    if (operation := arithmetic(result.consumers[0])) and len(operation.operands) == 2:
        moved = editor.like(node, before.input(0))
        editor.replace(result, editor.like(before, moved, *before.inputs[1:]))


def _only_picks(node: Node) -> bool:
    return Trait.VIEW in node.traits or is_op(node, "Transpose", _MAX_POOL)


@pattern("QuantizeLinear")
def quantized_movement(editor: Editor, node: Node) -> None:
    """Nodes that only pick values work on the bytes, if those keep their scale and zero point."""
    to, chain, value = quantized_by(node), [], node.input(0)
    while value.uses == 1 and (link := value.producer) and _only_picks(link):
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


@pattern("QuantizeLinear")
def quantized_elementwise(editor: Editor, node: Node) -> None:
    """Joins DequantizeLinear, a binary operator or an activation or both, and QuantizeLinear.

    The new node reads an operand, the result's scale and zero point, and then the second operand. Each
    operand comes with its own scale and zero point.
    """
    to, value, attributes = quantized_by(node), node.input(0), {}
    if value.uses == 1 and (function := activation(value.producer)):
        value, attributes = function.operands[0], function.as_attributes()
    operands = [value]
    if value.uses == 1 and (found := arithmetic(value.producer)) and len(found.operands) == 2:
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


@pattern(f"{DOMAIN}:ChannelsLastGlobalAveragePool")
def quantized_mean(editor: Editor, node: Node) -> None:
    if x := dequantized_from(node.input(0)):
        editor.replace(node.outputs[0], editor.op("ChannelsLastQuantizedMean", *x, domain=DOMAIN))


def _infer_elementwise(node: Node) -> OutputTypes:
    return [(node.input(4).dtype, node.input(0).shape)]


SCHEMAS = [
    Schema("QuantizedElementwise", DOMAIN, _infer_elementwise, traits=Trait.ELEMENT_WISE),
    Schema(
        "ChannelsLastQuantizedMaxPool",
        DOMAIN,
        lambda node: [(node.input(0).dtype, unknown_sizes(node.input(0)))],
    ),
    Schema("ChannelsLastQuantizedMean", DOMAIN, lambda node: [(DType.FLOAT, unknown_sizes(node.input(0)))]),
]
