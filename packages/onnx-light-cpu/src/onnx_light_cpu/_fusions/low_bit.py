"""MatMulNBits and MatMulBnb4 become `LowBitLinear`, with their bias, residual and activation.

Those of one input merge. The inputs of LowBitLinear are x, the addend, and then weights, scales, zero points
and bias for each output.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, Trait, pattern

from .epilogue import fold_epilogue
from .matching import DOMAIN, OutputTypes, along_last_axis, is_float, is_op, siblings
from .matmul.linear import linear_multiply_adds

_BNB4, _LINEAR = "com.microsoft:MatMulBnb4", f"{DOMAIN}:LowBitLinear"
_PRODUCTS = ("com.microsoft:MatMulNBits", _BNB4)
_FORMAT = ("K", "bits", "block_size", "accuracy_level", "quant_type")
_SMALLEST_BLOCK = 16


def _format(node: Node) -> dict[str, Any]:
    return {name: node.attributes[name] for name in _FORMAT if name in node.attributes}


def _activation_of_output(index: int, attributes: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns the attributes of the activation called `name`, renamed for the output with this index."""
    return {f"activation{index}{suffix}": attributes.get(name + suffix) for suffix in ("", "_parameters")}


@pattern(_BNB4)
def align_bnb4_blocks(editor: Editor, node: Node) -> None:
    """Cuts blocks that run on from one column into the next, which the native kernel does not take."""
    depth, columns, block = (node.attribute(name) for name in ("K", "N", "block_size"))
    codes, absmax = (value.constant if value else None for value in map(node.optional, (1, 2)))
    aligned, count = math.gcd(depth, block), depth * columns
    if codes is None or absmax is None or not _SMALLEST_BLOCK <= aligned < block or block & (block - 1):
        return
    if 2 * codes.size == count and absmax.size == -(-count // block):
        repeated = absmax.ravel()[np.arange(0, count, aligned) // block]
        editor.replace(node.outputs[0], editor.like(node, *node.inputs[:2], repeated, block_size=aligned))


@pattern(*_PRODUCTS)
def low_bit_linear(editor: Editor, node: Node) -> None:
    x, weights, scales = node.input(0), node.input(1), node.input(2)
    zero_points, group_indices, given_bias = map(node.optional, (3, 4, 5))
    product, columns = node.outputs[0], node.attributes.get("N")
    kernel = editor.kernel(node)
    if not is_float(x) or group_indices or kernel is None or not kernel.native:
        return
    if scales.constant is None or not columns or columns < 1 or scales.constant.size % columns:
        return
    bias = along_last_axis(given_bias, product)
    if given_bias and (bias is None or given_bias.shape != (columns,)):
        return
    found, scaled = fold_epilogue(editor, product, bias, scales.constant.reshape(columns, -1))
    may_merge = any(is_op(other, *_PRODUCTS, _LINEAR) and other is not node for other in x.consumers)
    if found.result is product and not may_merge:
        return
    inputs = x, found.addend, weights, scales if scaled is None else scaled, zero_points, found.bias
    attributes = _format(node) | _activation_of_output(0, found.attributes, "activation")
    editor.replace(found.result, editor.op("LowBitLinear", *inputs, domain=DOMAIN, N=[columns], **attributes))


def _has_float_zero_points(node: Node) -> bool:
    """Such zero points keep a whole node from using integer sums."""
    zero_points = node.optional(4)
    return zero_points is not None and is_float(zero_points)


def _can_merge(node: Node, like: Node) -> bool:
    if not is_op(node, _LINEAR) or len(node.outputs) != 1 or node.inputs[:2] != [like.input(0), None]:
        return False
    return _format(node) == _format(like) and _has_float_zero_points(node) == _has_float_zero_points(like)


@pattern(_LINEAR)
def merge_low_bit_projections(editor: Editor, node: Node) -> None:
    """Joins products such as gate and up, so that the input is rounded once and the threads meet once."""
    parts = siblings(node, lambda other: _can_merge(other, node))
    if not parts:
        return
    attributes: dict[str, Any] = _format(node) | {"N": [part.attributes["N"][0] for part in parts]}
    for index, part in enumerate(parts):
        attributes |= _activation_of_output(index, part.attributes, "activation0")
    inputs = node.input(0), None, *(part.optional(i) for part in parts for i in range(2, 6))
    if merged := editor.op("LowBitLinear", *inputs, domain=DOMAIN, outputs=len(parts), **attributes).producer:
        editor.replace([part.outputs[0] for part in parts], merged.outputs)


def _infer(node: Node) -> OutputTypes:
    shape = node.input(0).shape
    return [(DType.FLOAT, (*shape[:-1], width) if shape else None) for width in node.attributes["N"]]


SCHEMAS = [Schema("LowBitLinear", DOMAIN, _infer, traits=Trait.PRODUCT, multiply_adds=linear_multiply_adds)]
