"""What an 8-bit product does to its sums before it stores them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, Value, pattern

from .. import order
from ..epilogue import absorb
from ..matching import DOMAIN, broadcast, is_op, private
from .matching import CONV, LINEAR, Operands, quantized_to


def _bounds(attributes: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """An activation as the attribute `name`, if all that it does is to bound its input."""
    function = attributes.get("activation")
    if function in ("Relu", "Clip"):
        return {name: attributes["activation_parameters"] if function == "Clip" else [0.0, math.inf]}
    return None if function else {}


@pattern(LINEAR, CONV, order=order.EPILOGUE)
def quantized_epilogue(editor: Editor, node: Node) -> None:
    """Bias, residual and activation; and the QuantizeLinear after them, where the kernel can do that too."""
    old, result = Operands(*node.inputs), node.outputs[0]
    if result.dtype != DType.FLOAT or old.addend or "activation" in node.attributes:
        return
    if (
        old.w_scale.constant is None
        or not result.shape
        or old.w_scale.shape not in ((), (1,), result.shape[-1:])
    ):
        return
    if old.bias and (
        old.bias.constant is None or old.bias.dtype != DType.FLOAT or old.bias.shape != result.shape[-1:]
    ):
        return
    with np.errstate(all="ignore"):
        found = absorb(editor, result, old.bias.constant if old.bias else None)
        scale = old.w_scale if found.scale is None else old.w_scale.constant * found.scale
    new = old._replace(w_scale=scale, bias=found.bias, addend=found.addend)
    to, clip = quantized_to(found.result), _bounds(found.attributes, "clip")
    if to and clip is not None and found.addend is None:
        quantized = new._replace(y_scale=to.scale, y_zero=to.zero)
        if editor.replace(to.value, editor.like(node, *quantized, **clip)):
            return
    if found.result is not result:
        editor.replace(found.result, editor.like(node, *new, **found.attributes))


def _equal(a: Value | None, b: Value | None) -> bool:
    first, second = a.constant if a else None, b.constant if b else None
    return first is not None and second is not None and np.array_equal(first, second)


@pattern(f"{DOMAIN}:QuantizedElementwise", order=order.EPILOGUE + 3)
def quantized_residual(editor: Editor, node: Node) -> None:
    clip = _bounds(node.attributes, "total_clip")
    if node.attributes.get("operation") != "Add" or len(node.inputs) != 8 or clip is None:
        return
    first, total, second = node.inputs[:3], node.inputs[3:5], node.inputs[5:]
    for own, other in ((first, second), (second, first)):
        before = private(own[0], LINEAR, CONV)
        if before is None or before.optional(9):
            continue
        operands = Operands(*before.inputs)
        # The kernel reads its own result back with the scale and the zero point that it wrote it with.
        if _equal(operands.y_scale, own[1]) and _equal(operands.y_zero, own[2]):
            editor.replace(node.outputs[0], editor.like(before, *operands[:9], *other, *total, **clip))
            return


def _infer(node: Node) -> list[tuple[DType, Any]]:
    operands = Operands(*node.inputs)
    zero = operands.total_zero or operands.y_zero
    dtype = zero.dtype if zero else DType.FLOAT if operands.w_scale else DType.INT32
    x, w = operands.x.shape, operands.w.shape
    if not x or not w or len(w) < 2:
        return [(dtype, None)]
    if not is_op(node, LINEAR):
        return [(dtype, [None] * len(x))]  # the sizes are those of the node that it replaces
    columns = w[-2] if node.attributes.get("transposed") else w[-1]
    return [(dtype, [*(broadcast(x[:-2], w[:-2]) or ()), *x[-2:-1], columns])]


REWRITES = [quantized_epilogue, quantized_residual]
SCHEMAS = [
    Schema(name, DOMAIN, _infer) for name in ("QuantizedLinear", "QuantizedConv", "ChannelsLastQuantizedConv")
]
