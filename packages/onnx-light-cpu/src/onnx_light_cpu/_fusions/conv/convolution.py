"""What a convolution takes in from the nodes around it."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, DType, Editor, Node, Value, pattern

from .. import order
from ..elementwise.operations import activation
from ..epilogue import Epilogue, absorb
from ..matching import DOMAIN, private

CONV = f"{DOMAIN}:ChannelsLastConv"
_CACHED_BYTES = 512 << 10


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
    if (weights := node.input(1).constant) is not None and not np.isfinite(weights).all():
        return  # explicit zeros make NaN of them, and a convolution may skip its own padding
    own = node.attributes.get("pads") or [0] * 2 * (rank - 2)
    if min(pads) < 0 or any(pads[:2] + pads[rank : rank + 2]) or len(own) != 2 * (rank - 2) or min(own) < 0:
        return
    if node.attributes.get("auto_pad") != "VALID" or not any(own):
        total = [a + b for a, b in zip(own, pads[2:rank] + pads[rank + 2 :], strict=True)]
        editor.replace(
            node.outputs[0], editor.like(node, pad.input(0), *node.inputs[1:], pads=total, auto_pad="NOTSET")
        )


def _scaled(node: Node, weights: Array, scale: Array) -> Array | None:
    """The weights with a factor for each output channel, unless that takes them out of float32's range."""
    axis = int(node.op_type.endswith("Transpose"))
    if weights.shape[axis : axis + 1] != scale.shape:
        return None
    scaled: Array = weights * scale.reshape(-1, *[1] * (weights.ndim - axis - 1))
    return scaled if 1e-30 < max(scaled.max(initial=0), -scaled.min(initial=0)) < math.inf else None


@pattern(CONV, f"{CONV}Transpose", order=order.EPILOGUE)
def convolution_epilogue(editor: Editor, node: Node) -> None:
    x, weights, bias, product = node.input(0), node.input(1), node.optional(2), node.outputs[0]
    if weights.constant is None or weights.dtype != DType.FLOAT or len(node.inputs) > 3:
        return
    if bias is not None and (bias.constant is None or not product.shape or bias.shape != product.shape[-1:]):
        return
    found = Epilogue(product, bias=bias.constant if bias else None)
    scaled: Value | Array | None = weights
    if "activation" not in node.attributes:
        with np.errstate(all="ignore"):
            own, found = found.bias, absorb(editor, product, found.bias)
            if found.scale is not None and (scaled := _scaled(node, weights.constant, found.scale)) is None:
                found, scaled = absorb(editor, product, own, scaling=False), weights

    # A padded convolution copies its input, and can apply an activation on the way. Winograd's makes no copy.
    attributes = found.attributes
    copies = node.op_type.endswith("Transpose") or any(node.attributes.get("pads", ()))
    if copies and weights.shape and weights.shape[2:] != (3, 3) and node.attributes.get("group", 1) == 1:
        before = activation(x.producer)
        if before and x.producer and (x.uses == 1 or "Relu" in before.name) and editor.may_remove(x.producer):
            x, attributes = before.operands[0], attributes | before.as_attributes("input_activation")
    if found.result is not product or x is not node.input(0):
        editor.replace(found.result, editor.like(node, x, scaled, found.bias, found.addend, **attributes))


@pattern(CONV, order=order.MERGE)
def expanded_convolution(editor: Editor, node: Node) -> None:
    """A depthwise convolution takes in the 1x1 one before it, if the tensor between overflows the cache."""
    wide, first = node.input(0), private(node.input(0), CONV)
    sizes = (wide.shape or ())[1:]
    if first is None or len(sizes) != 3 or node.attributes.get("group") != sizes[-1] or first.optional(3):
        return
    known = [size for size in sizes if isinstance(size, int)]
    if len(known) == 3 and 4 * math.prod(known) < _CACHED_BYTES:
        return
    given = first.attributes
    steps = (*given.get("strides", ()), given.get("group", 1), *given.get("kernel_shape", ()))
    if any(step != 1 for step in steps) or any(given.get("pads", ())):
        return
    if "input_activation" in given or "input_activation" in node.attributes:
        return
    between = {f"input_{name}": value for name, value in given.items() if name.startswith("activation")}
    inputs = first.input(0), *(node.optional(i) for i in (1, 2, 3)), first.input(1), first.optional(2)
    fused = editor.op("ChannelsLastExpandedConv", *inputs, domain=DOMAIN, **node.attributes, **between)
    editor.replace(node.outputs[0], fused)


REWRITES = [padded_convolution, convolution_epilogue, expanded_convolution]
