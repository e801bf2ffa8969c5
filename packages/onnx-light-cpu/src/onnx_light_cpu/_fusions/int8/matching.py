"""What the 8-bit fusions share: the operands of a fused product, and the nodes that quantize."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from onnx_light import Array, DType, Editor, Node, Value

from ..matching import DOMAIN, reader, source

BYTES = (DType.UINT8, DType.INT8)
LINEAR = f"{DOMAIN}:QuantizedLinear"
CONV = f"{DOMAIN}:ChannelsLastQuantizedConv"
_DEEPEST = (2**31 - 1) // 255**2


class Operands(NamedTuple):
    """The inputs of QuantizedLinear and QuantizedConv, as int8_operands.h describes them."""

    x: Any
    x_scale: Any = None
    x_zero: Any = None
    w: Any = None
    w_scale: Any = None
    w_zero: Any = None
    y_scale: Any = None
    y_zero: Any = None
    bias: Any = None
    addend: Any = None
    addend_scale: Any = None
    addend_zero: Any = None
    total_scale: Any = None
    total_zero: Any = None


class Quantized(NamedTuple):
    """An 8-bit tensor with one constant scale and zero point."""

    value: Value
    scale: Array
    zero: Array

    def same_grid(self, other: Quantized) -> bool:
        return bool(
            self.zero.dtype == other.zero.dtype and self.zero == other.zero and self.scale == other.scale
        )


def sums_fit(*depth: object) -> bool:
    """Whether 32 bits are sure to hold a sum over these dimensions."""
    sizes = [size for size in depth if isinstance(size, int)]
    return len(sizes) == len(depth) and math.prod(sizes) <= _DEEPEST


def is_single(value: Value | None) -> bool:
    return value is not None and value.shape in ((), (1,))


def is_plain(node: Node) -> bool:
    """Whether a QuantizeLinear or DequantizeLinear works in float32, and not by blocks."""
    real = node.optional(0) if node.op_type == "QuantizeLinear" else node.outputs[0]
    scale, attributes = node.optional(1), node.attributes
    return (
        all(value is not None and value.dtype == DType.FLOAT for value in (real, scale))
        and not attributes.get("block_size")
        and attributes.get("precision", 0) in (0, DType.FLOAT)
        and set(attributes) <= {"axis", "block_size", "output_dtype", "precision", "saturate"}
    )


def is_per_tensor(node: Node) -> bool:
    return is_plain(node) and all(is_single(value) for value in node.inputs[1:] if value)


def usual_scales(scales: Array) -> bool:
    """With others, dequantizing may overflow, lose digits or turn the order of the values round."""
    return bool(np.all((scales > 1e-15) & (scales < 1e15)))


def _described(node: Node, value: Value) -> Quantized | None:
    if value.dtype not in BYTES or not is_per_tensor(node):
        return None
    scale, given = node.input(1).constant, node.optional(2)
    zero = given.constant if given else np.zeros((), value.dtype.numpy)
    if scale is None or zero is None or zero.dtype != value.dtype.numpy or not usual_scales(scale):
        return None
    return Quantized(value, scale.reshape(()), zero.reshape(()))


def dequantized_from(value: Value | None) -> Quantized | None:
    node = source(value, "DequantizeLinear")
    return _described(node, node.input(0)) if node else None


def quantized_by(node: Node) -> Quantized | None:
    return _described(node, node.outputs[0])


def quantized_to(value: Value) -> Quantized | None:
    """What becomes of a value that only a QuantizeLinear reads."""
    node = reader(value, "QuantizeLinear")
    return quantized_by(node) if node and node.inputs[0] is value else None


def product(editor: Editor, op_type: str, operands: Operands, **attributes: Any) -> Value:
    return editor.op(op_type, *operands, domain=DOMAIN, **attributes)
