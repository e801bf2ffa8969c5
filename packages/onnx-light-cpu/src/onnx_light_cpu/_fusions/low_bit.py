"""MatMulNBits becomes `LowBitLinear`, with its bias, residual and activation; those of one input merge."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, pattern

from . import order
from .epilogue import absorb
from .matching import DOMAIN, along_last_axis, is_op, siblings

_PRODUCT, _LINEAR = "com.microsoft:MatMulNBits", f"{DOMAIN}:LowBitLinear"
_FORMAT = ("K", "bits", "block_size", "accuracy_level")
_MOST_PARTS = 4  # as in four_bit.cpp


def _format(node: Node) -> dict[str, Any]:
    return {name: node.attributes[name] for name in _FORMAT if name in node.attributes}


@pattern(_PRODUCT, order=order.LINEAR)
def low_bit_linear(editor: Editor, node: Node) -> None:
    x, product, columns = node.input(0), node.outputs[0], node.attributes.get("N")
    scales, bias = node.input(2).constant, along_last_axis(node.optional(5), product)
    if x.dtype != DType.FLOAT or node.optional(4) or set(node.attributes) - {*_FORMAT, "N"}:
        return
    if scales is None or not isinstance(columns, int) or columns < 1 or scales.size % columns:
        return
    if node.optional(5) and (bias is None or node.input(5).shape != (columns,)):
        return
    with np.errstate(all="ignore"):
        found = absorb(editor, product, bias)
        scaled = None if found.scale is None else scales.reshape(columns, -1) * found.scale[:, None]
    if found.result is product and not any(
        is_op(n, _PRODUCT, _LINEAR) and n is not node for n in x.consumers
    ):
        return
    matrix = node.input(1), node.input(2) if scaled is None else scaled, node.optional(3)
    attributes: dict[str, Any] = (
        _format(node) | _activation(found.attributes, "activation", 0) | {"N": [columns]}
    )
    new = editor.op("LowBitLinear", x, found.addend, *matrix, found.bias, domain=DOMAIN, **attributes)
    editor.replace(found.result, new)


def _activation(attributes: dict[str, Any], name: str, part: int) -> dict[str, Any]:
    """The attributes of the activation of this name, renamed for that output."""
    return {f"activation{part}{suffix}": attributes.get(name + suffix) for suffix in ("", "_parameters")}


def _merges(node: Node, like: Node) -> bool:
    if not is_op(node, _LINEAR) or len(node.outputs) != 1 or node.inputs[:2] != [like.input(0), None]:
        return False
    # Float zero points keep a whole node in float.
    floats = [(zeros := n.optional(4)) is not None and zeros.dtype == DType.FLOAT for n in (node, like)]
    return _format(node) == _format(like) and floats[0] == floats[1]


@pattern(_LINEAR, order=order.MERGE)
def merge_low_bit_projections(editor: Editor, node: Node) -> None:
    """Such as gate and up: the input is rounded once, and the threads meet once."""
    x = node.input(0)
    parts = siblings(node, lambda other: _merges(other, node), _MOST_PARTS)
    if not parts:
        return
    attributes: dict[str, Any] = _format(node) | {"N": [part.attributes["N"][0] for part in parts]}
    for index, part in enumerate(parts):
        attributes |= _activation(part.attributes, "activation0", index)
    matrices = (part.optional(i) for part in parts for i in range(2, 6))
    new = editor.op("LowBitLinear", x, None, *matrices, domain=DOMAIN, outputs=len(parts), **attributes)
    if new.producer:
        editor.replace([part.outputs[0] for part in parts], new.producer.outputs)


def _infer(node: Node) -> list[tuple[DType, Any]]:
    shape = node.input(0).shape
    return [(DType.FLOAT, (*shape[:-1], width) if shape else None) for width in node.attributes["N"]]


REWRITES = [low_bit_linear, merge_low_bit_projections]
SCHEMAS = [Schema("LowBitLinear", DOMAIN, _infer)]
