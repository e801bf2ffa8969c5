"""Dynamic quantization: an integer product, its Cast and its scales become one step with a float result."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Value, pattern

from .. import order
from ..matching import both_ways, other_input, permutation, private, reader, source
from .matching import Operands, is_single, product


def _factors(scale: Value, result: Value, by_column: bool) -> tuple[Any, Any] | None:
    """The scale of a product as that of its input and a constant one of its weights."""
    shapes = [(), (1,), *([result.shape[-1:]] if by_column and result.shape else [])]
    if scale.dtype != DType.FLOAT or not result.shape:
        return None
    for own, weights in both_ways(source(scale, "Mul")):
        if is_single(own) and weights.constant is not None and weights.shape in shapes:
            return own, weights
    if scale.constant is not None and scale.shape in shapes:
        return None, scale
    return (scale, np.float32(1)) if is_single(scale) else None


@pattern("MatMulInteger", "ConvInteger", order=order.QUANTIZED)
def scaled_integer_product(editor: Editor, node: Node) -> None:
    cast, is_conv = reader(node.outputs[0], "Cast"), node.op_type == "ConvInteger"
    if cast is None or cast.outputs[0].dtype != DType.FLOAT:
        return
    sums = cast.outputs[0]
    multiply = reader(sums, "Mul")
    scale = other_input(multiply, sums) if multiply else None
    if multiply and scale and (found := _factors(scale, sums, by_column=not is_conv)):
        operands = Operands(
            node.input(0), found[0], node.optional(2), node.input(1), found[1], node.optional(3)
        )
        new = product(editor, "QuantizedConv" if is_conv else "QuantizedLinear", operands, **node.attributes)
        editor.replace(multiply.outputs[0], new)


@pattern("DynamicQuantizeLinear", order=order.LAYOUT + 10)
def quantize_in_place(editor: Editor, node: Node) -> None:
    """Between two channels-last convolutions, which would each transpose it."""
    before, after = private(node.input(0), "Transpose"), reader(node.outputs[0], "Transpose")
    there, back = permutation(before), permutation(after)
    if before and after and there and back and [there[axis] for axis in back] == sorted(there):
        new = editor.like(node, before.input(0)).producer
        if new:
            editor.replace([after.outputs[0], *node.outputs[1:]], new.outputs)


REWRITES = [scaled_integer_product, quantize_in_place]
