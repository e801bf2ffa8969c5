"""Conv, MatMul and Gemm of dequantized operands become integer products. Other constants become float."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import Array, DType, Editor, Node, Value, pattern

from .. import order
from ..matching import is_op, source
from .matching import (
    BYTES,
    Operands,
    dequantized_from,
    is_per_tensor,
    is_plain,
    product,
    sums_fit,
    usual_scales,
)

_MOST_COPIES = 4  # of one constant in float, so that a small model cannot ask for any amount of memory


def _axis(node: Node) -> int | None:
    """Along which a DequantizeLinear has its scales, if it has one for each slice."""
    shape, axis = node.input(0).shape, node.attributes.get("axis", 1)
    if not shape or not -len(shape) <= axis < len(shape) or not is_plain(node):
        return None
    fits = all(value.shape == (shape[axis],) for value in node.inputs[1:] if value)
    return axis % len(shape) if fits else None


def _constant(value: Value) -> Array | None:
    """Also of a dequantized constant."""
    node = source(value, "DequantizeLinear")
    if node is None:
        return value.constant
    stored, scale, zero = (item.constant if item else np.zeros(()) for item in map(node.optional, range(3)))
    if stored is None or scale is None or zero is None or node.input(0).dtype not in (*BYTES, DType.INT32):
        return None
    if node.optional(2) and zero.dtype != stored.dtype:
        return None
    if is_per_tensor(node):
        shape: list[int] = []
    elif (axis := _axis(node)) is not None:
        shape = [-1] + [1] * (stored.ndim - 1 - axis)
    else:
        return None
    wide = np.int64 if stored.itemsize > 1 else np.int16
    steps = np.subtract(stored.astype(wide), zero.astype(wide).reshape(shape))
    with np.errstate(all="ignore"):
        return np.asarray(steps.astype(np.float32) * scale.reshape(shape))


def _operands(node: Node, output_axis: int) -> Operands | None:
    """Of a node whose weights may have a scale for each slice of this axis."""
    x, weights = dequantized_from(node.input(0)), source(node.input(1), "DequantizeLinear")
    if x is None or weights is None or weights.input(0).dtype not in BYTES:
        return None
    w, scale = weights.input(0), weights.input(1).constant
    if scale is None or not w.rank or not usual_scales(scale[scale != 0]):
        return None
    if not is_per_tensor(weights) and _axis(weights) != output_axis % w.rank:
        return None
    return Operands(*x, w, scale, weights.optional(2))


@pattern("Conv", order=order.QUANTIZED)
def quantized_convolution(editor: Editor, node: Node) -> None:
    operands, given = _operands(node, 0), node.optional(2)
    if operands is None or not sums_fit(*operands.w.shape[1:]):
        return
    bias: Any = _constant(given) if given else None
    operands = operands._replace(bias=given if bias is None else bias)
    editor.replace(node.outputs[0], product(editor, "QuantizedConv", operands, **node.attributes))


@pattern("MatMul", "Gemm", order=order.QUANTIZED)
def quantized_matrix_product(editor: Editor, node: Node) -> None:
    attributes, transposed = node.attributes, bool(node.attributes.get("transB"))
    operands = _operands(node, 0 if transposed else -1)
    if operands is None or operands.w.rank < 2 or not sums_fit(operands.w.shape[-1 if transposed else -2]):
        return
    if node.op_type == "Gemm":
        if (
            operands.x.rank != 2
            or operands.w.rank != 2
            or set(attributes) - {"alpha", "beta", "transA", "transB"}
        ):
            return
        columns, bias = operands.w.shape[not transposed], None
        if (given := node.optional(2)) and attributes.get("beta", 1):
            bias = _constant(given)
            if bias is None or not isinstance(columns, int) or bias.ndim > 2:
                return
            if bias.size != 1 and not bias.size == bias.shape[-1] == columns:
                return
            bias = np.broadcast_to(bias.reshape(-1), columns) * np.float32(attributes.get("beta", 1))
        operands = operands._replace(
            x=editor.op("Transpose", operands.x, perm=[1, 0]) if attributes.get("transA") else operands.x,
            w_scale=operands.w_scale * np.float32(attributes.get("alpha", 1)),
            bias=bias,
        )
    editor.replace(node.outputs[0], product(editor, "QuantizedLinear", operands, transposed=int(transposed)))


@pattern("Gather", order=order.QUANTIZED)
def quantized_table(editor: Editor, node: Node) -> None:
    """Only the rows that are looked up are dequantized."""
    table, indices = source(node.input(0), "DequantizeLinear"), node.input(1)
    if table is None or table.input(0).dtype not in BYTES or not (rank := table.input(0).rank):
        return
    axis, along = _axis(table), node.attributes.get("axis", 0)
    rows = editor.like(node, table.input(0), indices)
    if is_per_tensor(table):
        new = editor.like(table, rows, *table.inputs[1:])
    elif axis is None or not -rank <= along < rank:
        return
    elif axis != along % rank:
        new = editor.like(table, rows, *table.inputs[1:], axis=axis if axis < along % rank else axis - rank)
    else:

        def looked_up(values: Value) -> Value:
            shape = np.array([-1] + [1] * (rank - 1 - axis), np.int64)
            return editor.op("Gather", editor.op("Reshape", values, shape), indices)

        new = editor.op("DequantizeLinear", rows, np.float32(1))
        if zero := table.optional(2):
            new = editor.op("Sub", new, editor.op("DequantizeLinear", looked_up(zero), np.float32(1)))
        new = editor.op("Mul", new, looked_up(table.input(1)))
    editor.replace(node.outputs[0], new)


@pattern("DequantizeLinear", order=order.LINEAR - 1)
def dequantized_constant(editor: Editor, node: Node) -> None:
    """What no integer kernel has taken is converted once, so that the float kernels can pack it."""
    result = node.outputs[0]
    stored = node.input(0)
    if stored.constant is None or stored.uses > _MOST_COPIES or len(result.consumers) < result.uses:
        return
    if (
        not any(is_op(other, "Gather") for other in result.consumers)
        and (array := _constant(result)) is not None
    ):
        holder = editor.op("Identity", array).producer
        if holder:
            editor.replace(result, holder.input(0))


REWRITES = [quantized_convolution, quantized_matrix_product, quantized_table, dequantized_constant]
