"""What a convolution takes in from the nodes around it."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, pattern

from . import order
from .epilogue import absorb
from .matching import DOMAIN, private
from .operations import activation


@pattern("Conv", order=order.CANONICAL)
def padded_convolution(editor: Editor, node: Node) -> None:
    pad, rank = private(node.input(0), "Pad"), node.input(1).rank
    if pad is None or rank is None or node.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return
    pads, fill = pad.ints("pads", 1) or [], pad.optional(2)
    zeros = not pad.attributes.get("value") and (
        fill is None or (fill.constant is not None and not fill.constant.any())
    )
    if (
        not zeros
        or pad.attributes.get("mode", "constant") != "constant"
        or pad.optional(3)
        or len(pads) != 2 * rank
    ):
        return
    own = node.attributes.get("pads") or [0] * 2 * (rank - 2)
    if min(pads) < 0 or any(pads[:2] + pads[rank : rank + 2]) or len(own) != 2 * (rank - 2) or min(own) < 0:
        return
    if node.attributes.get("auto_pad") != "VALID" or not any(own):
        total = [a + b for a, b in zip(own, pads[2:rank] + pads[rank + 2 :], strict=True)]
        editor.replace(
            node.outputs[0], editor.like(node, pad.input(0), *node.inputs[1:], pads=total, auto_pad="NOTSET")
        )


@pattern(f"{DOMAIN}:ChannelsLastConv", f"{DOMAIN}:ChannelsLastConvTranspose", order=order.EPILOGUE)
def convolution_epilogue(editor: Editor, node: Node) -> None:
    x, weights, bias, product = node.input(0), node.input(1), node.optional(2), node.outputs[0]
    if (
        weights.constant is None
        or weights.dtype != DType.FLOAT
        or len(node.inputs) > 3
        or "activation" in node.attributes
    ):
        return
    if bias is not None and (bias.constant is None or not product.shape or bias.shape != product.shape[-1:]):
        return
    with np.errstate(all="ignore"):
        found = absorb(editor, product, bias.constant if bias else None)
        scaled: Any = weights
        if found.scale is not None:
            trailing = weights.constant.ndim - (2 if node.op_type.endswith("Transpose") else 1)
            scaled = weights.constant * found.scale.reshape(-1, *[1] * trailing)

    # A padded convolution copies its input, and can apply an activation on the way. Winograd's makes no copy.
    attributes = found.attributes
    copies = node.op_type.endswith("Transpose") or any(node.attributes.get("pads", ()))
    if copies and weights.shape and weights.shape[2:] != (3, 3) and node.attributes.get("group", 1) == 1:
        before = activation(x.producer)
        if before and x.producer and (x.uses == 1 or "Relu" in before.name) and editor.may_remove(x.producer):
            x, attributes = before.operands[0], attributes | before.as_attributes("input_activation")
    if found.result is not product or x is not node.input(0):
        editor.replace(found.result, editor.like(node, x, scaled, found.bias, found.addend, **attributes))


REWRITES = [padded_convolution, convolution_epilogue]
