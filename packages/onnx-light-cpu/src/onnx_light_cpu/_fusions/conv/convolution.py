"""What a convolution takes in from the nodes around it.

The inputs of ChannelsLastConv and ChannelsLastConvTranspose are x, the weights, the bias and the addend.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_light import Array, DType, Editor, Node, Schema, Value, pattern
from onnx_light.patterns import Match, constant, op, value

from ..elementwise.operations import activation
from ..epilogue import Epilogue, fold_epilogue
from ..matching import DOMAIN, OutputTypes, Shapes, along_last_axis, is_float, is_op, unknown_sizes

_CONV, _TRANSPOSED_CONV = f"{DOMAIN}:ChannelsLastConv", f"{DOMAIN}:ChannelsLastConvTranspose"
# A convolution whose sums have more terms than this is faster as a step of its own.
_MOST_EXPANSION_TERMS = 128

_ZERO = constant(where=lambda fill: not fill.any())
_PADDED = op("Pad", value("x"), constant() | None, _ZERO | None, mode="constant", value=lambda fill: not fill)


@pattern(
    op("Conv", _PADDED.named("padded"), value("weights"), ..., auto_pad=lambda a: a in ("NOTSET", "VALID"))
)
def padded_convolution(editor: Editor, match: Match) -> None:
    conv, pads, rank = match.nodes[0], match.node("padded").ints("pads", 1), match["weights"].rank
    if rank is None or not pads or len(pads) != 2 * rank or min(pads) < 0:
        return
    before, after = pads[:rank], pads[rank:]
    spatial = before[2:] + after[2:]
    own = conv.attributes.get("pads") or [0] * len(spatial)
    if any(before[:2] + after[:2]) or len(own) != len(spatial) or min(own, default=0) < 0:
        return
    total = [a + b for a, b in zip(own, spatial, strict=True)]
    editor.replace(match.result, editor.like(conv, match["x"], *conv.inputs[1:], pads=total, auto_pad=None))


def _input_activation(editor: Editor, node: Node) -> tuple[Value, dict[str, Any]]:
    """Returns the convolution's input and no attributes, or those of an activation that it can take in.

    A padded or transposed convolution copies its input, and can apply an activation on the way.
    """
    x = node.input(0)
    copies = is_op(node, _TRANSPOSED_CONV) or any(node.attributes.get("pads", ()))
    may_use_winograd = (node.input(1).shape or ())[2:] == (3, 3)  # That method makes no copy.
    function = activation(x.producer)
    if not copies or may_use_winograd or node.attributes.get("group", 1) != 1 or function is None:
        return x, {}
    is_worth_repeating = function.name in ("Relu", "LeakyRelu")
    if (x.uses == 1 or is_worth_repeating) and x.producer and editor.may_remove(x.producer):
        return function.operands[0], function.as_attributes("input_activation")
    return x, {}


@pattern(_CONV, _TRANSPOSED_CONV)
def convolution_epilogue(editor: Editor, node: Node) -> None:
    weights, bias, product = node.input(1), node.optional(2), node.outputs[0]
    if weights.constant is None or not is_float(weights) or weights.rank != product.rank or node.optional(3):
        return
    if bias and (bias.constant is None or not product.shape or bias.shape != product.shape[-1:]):
        return
    found = Epilogue(product, bias=bias.constant if bias else None)
    new_weights: Value | Array = weights
    if "activation" not in node.attributes:
        axis = 1 if is_op(node, _TRANSPOSED_CONV) else 0  # The output channels lie along this one.
        found, scaled = fold_epilogue(editor, product, found.bias, weights.constant.swapaxes(0, axis))
        if scaled is not None:
            new_weights = np.ascontiguousarray(scaled.swapaxes(0, axis))
    x, attributes = _input_activation(editor, node)
    if found.result is not product or attributes:
        new = editor.like(node, x, new_weights, found.bias, found.addend, **found.attributes, **attributes)
        editor.replace(found.result, new)


@pattern(
    op(
        "PRelu",
        op([_CONV, _TRANSPOSED_CONV], ..., activation=None, slopes=None).named("y"),
        constant("slope"),
    )
)
def convolution_prelu(editor: Editor, match: Match) -> None:
    conv, slopes = match.node("y"), along_last_axis(match["slope"], match["y"])
    if slopes is not None and slopes.size:
        editor.replace(match.result, editor.like(conv, *conv.inputs, slopes=slopes.tolist()))


def _is_dense(conv: Node) -> bool:
    return bool(conv.attributes.get("group", 1) == 1)


def _is_shallow(weights: Array) -> bool:
    return weights.ndim == 4 and math.prod(weights.shape[1:]) <= _MOST_EXPANSION_TERMS


def _is_depthwise(conv: Node) -> bool:
    sizes = (conv.input(0).shape or ())[1:]
    return len(sizes) == 3 and conv.attributes.get("group") == sizes[-1]


_EXPANSION = op(
    _CONV,
    value("x"),
    constant(where=_is_shallow),
    value() | None,
    input_activation=None,
    slopes=None,
    where=_is_dense,
)


@pattern(op(_CONV, _EXPANSION, constant(), ..., input_activation=None, where=_is_depthwise))
def expanded_convolution(editor: Editor, match: Match) -> None:
    """A depthwise convolution takes in a shallow one before it, so the tensor between is never stored."""
    depthwise, first = match.nodes
    between = {f"input_{name}": item for name, item in first.attributes.items() if name != "group"}
    inputs = match["x"], *map(depthwise.optional, (1, 2, 3)), first.input(1), first.optional(2)
    fused = editor.op("ChannelsLastExpandedConv", *inputs, domain=DOMAIN, **depthwise.attributes, **between)
    editor.replace(match.result, fused)


def _infer(node: Node) -> OutputTypes:
    return [(DType.FLOAT, unknown_sizes(node.input(0)))]


def _multiply_adds(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    """Each output meets one filter; in a transposed convolution, each input does."""
    pixels = inputs[0] if is_op(node, _TRANSPOSED_CONV) else outputs[0]
    count = math.prod(pixels) * math.prod(inputs[1][1:])
    if node.op_type == "ChannelsLastExpandedConv":
        windows = math.prod(inputs[0][:-1]) // math.prod(node.attributes.get("input_strides", ()))
        count += windows * math.prod(inputs[4])
    return count


SCHEMAS = [
    Schema(name, DOMAIN, _infer, multiply_adds=_multiply_adds)
    for name in ("ChannelsLastConv", "ChannelsLastConvTranspose", "ChannelsLastExpandedConv")
]
