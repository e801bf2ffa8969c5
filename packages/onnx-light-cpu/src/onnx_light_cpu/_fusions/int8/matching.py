"""What the 8-bit fusions share: the operands of a fused product, and the nodes that quantize."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from onnx_light import Array, DType, Node, Value

from ..matching import is_float, only_reader, source

BYTES = (DType.UINT8, DType.INT8)
_MOST_TERMS = (2**31 - 1) // 255**2  # A longer sum of 8-bit products could overflow 32 bits.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-15, 1e15


class Operands(NamedTuple):
    """The inputs of QuantizedLinear and QuantizedConv, as native/kernels/int8/operands.h describes them."""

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
    """Returns whether 32 bits are sure to hold a sum over these dimensions."""
    sizes = [size for size in depth if isinstance(size, int)]
    return len(sizes) == len(depth) and math.prod(sizes) <= _MOST_TERMS


def is_single(value: Value | None) -> bool:
    return value is not None and value.shape in ((), (1,))


def is_plain(node: Node) -> bool:
    """Returns whether a QuantizeLinear or DequantizeLinear works in float32, and not by blocks."""
    real = node.optional(0) if node.op_type == "QuantizeLinear" else node.outputs[0]
    scale, attributes = node.optional(1), node.attributes
    return (
        all(value and is_float(value) for value in (real, scale))
        and not attributes.get("block_size")
        and attributes.get("precision", 0) in (0, DType.FLOAT)
        and set(attributes) <= {"axis", "block_size", "output_dtype", "precision", "saturate"}
    )


def is_per_tensor(node: Node) -> bool:
    return is_plain(node) and all(is_single(value) for value in node.inputs[1:] if value)


def usual_scales(scales: Array) -> bool:
    """Returns whether dequantizing with these keeps the values in range and in their order."""
    return bool(np.all((scales > _SMALLEST_SCALE) & (scales < _LARGEST_SCALE)))


def _described(node: Node, value: Value) -> Quantized | None:
    """Returns the 8-bit side of a QuantizeLinear or DequantizeLinear, if it has one constant grid."""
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
    """Returns the result of the QuantizeLinear that alone reads this value."""
    node = only_reader(value, "QuantizeLinear")
    return quantized_by(node) if node and node.inputs[0] is value else None
