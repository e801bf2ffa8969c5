"""What an 8-bit product does to its sums before it stores them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, Value, broadcast, pattern

from ..epilogue import find_epilogue, fold_epilogue
from ..matching import (
    DOMAIN,
    OutputTypes,
    Shapes,
    along_last_axis,
    is_float,
    is_op,
    private_source,
    unknown_sizes,
)
from .matching import Operands, quantized_to

_LINEAR, _CONV = f"{DOMAIN}:QuantizedLinear", f"{DOMAIN}:ChannelsLastQuantizedConv"


def _as_bounds(attributes: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """Returns an activation as the attribute `name`, or None if it does more than to bound its input."""
    match attributes.get("activation"):
        case None:
            return {}
        case "Relu":
            return {name: [0.0, math.inf]}
        case "Clip":
            return {name: attributes["activation_parameters"]}
    return None


@pattern(_LINEAR, _CONV)
def quantized_epilogue(editor: Editor, node: Node) -> None:
    """Takes in bias, residual and activation, and the QuantizeLinear after them where the kernel can."""
    old, result = Operands(*node.inputs), node.outputs[0]
    if not is_float(result) or old.addend or "activation" in node.attributes:
        return
    if old.bias and old.bias.dtype == DType.INT32:
        # Such a bias is part of the sums. Zeros in its place keep the epilogue from taking a second one.
        found = find_epilogue(editor, result, np.zeros(1, np.float32), None)
        if found.result is not result:
            editor.replace(
                found.result, editor.like(node, *old._replace(addend=found.addend), **found.attributes)
            )
        return
    scales, bias = along_last_axis(old.w_scale, result), along_last_axis(old.bias, result)
    if (
        scales is None
        or old.w_scale.rank > 1
        or (old.bias and (bias is None or old.bias.shape != bias.shape))
    ):
        return
    # The sums are exact, so the scales are the weights that decide whether the result is.
    found, scaled = fold_epilogue(editor, result, bias, scales)
    new = old._replace(
        w_scale=old.w_scale if scaled is None else scaled, bias=found.bias, addend=found.addend
    )
    target, clip = quantized_to(found.result), _as_bounds(found.attributes, "clip")
    if target and clip is not None and found.addend is None:
        quantized = new._replace(y_scale=target.scale, y_zero=target.zero)
        if editor.replace(target.value, editor.like(node, *quantized, **clip)):
            return
    if found.result is not result:
        editor.replace(found.result, editor.like(node, *new, **found.attributes))


def _equal_constants(a: Value | None, b: Value | None) -> bool:
    first, second = a.constant if a else None, b.constant if b else None
    return first is not None and second is not None and np.array_equal(first, second)


@pattern(f"{DOMAIN}:QuantizedElementwise")
def quantized_residual(editor: Editor, node: Node) -> None:
    """Moves a sum of two 8-bit tensors into the product that makes one of them."""
    clip = _as_bounds(node.attributes, "total_clip")
    if node.attributes.get("operation") != "Add" or len(node.inputs) != 8 or clip is None:
        return
    first, total_grid, second = node.inputs[:3], node.inputs[3:5], node.inputs[5:]
    for (term, scale, zero), addend in (first, second), (second, first):
        product = private_source(term, _LINEAR, _CONV)
        if product is None or (old := Operands(*product.inputs)).addend:
            continue
        # The kernel reads its own result back with the scale and the zero point that it wrote it with.
        if _equal_constants(old.y_scale, scale) and _equal_constants(old.y_zero, zero):
            inputs = *old[: Operands._fields.index("addend")], *addend, *total_grid
            editor.replace(node.outputs[0], editor.like(product, *inputs, **clip))
            return


def _infer(node: Node) -> OutputTypes:
    operands = Operands(*node.inputs)
    if zero := operands.total_zero or operands.y_zero:
        dtype = zero.dtype
    else:
        dtype = DType.FLOAT if operands.w_scale else DType.INT32
    if not is_op(node, _LINEAR):
        return [(dtype, unknown_sizes(operands.x))]
    x, w = operands.x.shape, operands.w.shape
    if not x or not w or len(w) < 2:
        return [(dtype, None)]
    columns = w[-2] if node.attributes.get("transposed") else w[-1]
    return [(dtype, [*broadcast(x[:-2], w[:-2]), *x[-2:-1], columns])]


def _multiply_adds(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    shapes = Operands(*inputs)
    depth = shapes.x[-1] if is_op(node, _LINEAR) else math.prod(shapes.w[1:])
    return math.prod(outputs[0]) * depth


SCHEMAS = [
    Schema(name, DOMAIN, _infer, multiply_adds=_multiply_adds)
    for name in ("QuantizedLinear", "QuantizedConv", "ChannelsLastQuantizedConv")
]
