"""Conv, MatMul and Gemm of dequantized operands become integer products. Other constants become float."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import Array, DType, Editor, Node, Value, pattern

from ..matching import DOMAIN, is_op, source
from .matching import (
    BYTES,
    Operands,
    dequantized_from,
    is_per_tensor,
    is_plain,
    sums_fit,
    usual_scales,
)

# One constant gets at most this many float copies, so that a small model cannot ask for any amount of memory.
_MOST_COPIES = 4


def _axis(node: Node) -> int | None:
    """Returns the axis along which a DequantizeLinear has one scale for each slice, if there is one."""
    shape, axis = node.input(0).shape, node.attribute("axis")
    if not shape or axis is None or not -len(shape) <= axis < len(shape) or not is_plain(node):
        return None
    fits = all(value.shape == (shape[axis],) for value in node.inputs[1:] if value)
    return axis % len(shape) if fits else None


def _constant(value: Value) -> Array | None:
    """Returns the contents of a constant, or of a DequantizeLinear of constants."""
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
    """Returns a product's 8-bit operands. The weights may have a scale for each slice of `output_axis`."""
    x, weights = dequantized_from(node.input(0)), source(node.input(1), "DequantizeLinear")
    if x is None or weights is None or weights.input(0).dtype not in BYTES:
        return None
    w, scale = weights.input(0), weights.input(1).constant
    if scale is None or not w.rank or not usual_scales(scale[scale != 0]):
        return None
    if not is_per_tensor(weights) and _axis(weights) != output_axis % w.rank:
        return None
    return Operands(*x, w, scale, weights.optional(2))


@pattern("Conv")
def quantized_convolution(editor: Editor, node: Node) -> None:
    operands, given = _operands(node, 0), node.optional(2)
    if operands is None or not sums_fit(*operands.w.shape[1:]):
        return
    bias: Any = _constant(given) if given else None
    operands = operands._replace(bias=given if bias is None else bias)
    editor.replace(node.outputs[0], editor.op("QuantizedConv", *operands, domain=DOMAIN, **node.attributes))


@pattern("MatMul", "Gemm")
def quantized_matrix_product(editor: Editor, node: Node) -> None:
    transposed = bool(node.attribute("transB"))
    operands = _operands(node, 0 if transposed else -1)
    if operands is None or operands.w.rank < 2 or not sums_fit(operands.w.shape[-1 if transposed else -2]):
        return
    if node.op_type == "Gemm":
        if operands.x.rank != 2 or operands.w.rank != 2:
            return
        columns, bias = operands.w.shape[0 if transposed else 1], None
        if (given := node.optional(2)) and node.attribute("beta"):
            bias = _constant(given)
            if bias is None or not isinstance(columns, int) or bias.ndim > 2:
                return
            if bias.size != 1 and not bias.size == bias.shape[-1] == columns:
                return
            bias = np.broadcast_to(bias.reshape(-1), columns) * np.float32(node.attribute("beta"))
        operands = operands._replace(
            x=editor.op("Transpose", operands.x, perm=[1, 0]) if node.attribute("transA") else operands.x,
            w_scale=operands.w_scale * np.float32(node.attribute("alpha")),
            bias=bias,
        )
    editor.replace(
        node.outputs[0], editor.op("QuantizedLinear", *operands, domain=DOMAIN, transposed=int(transposed))
    )


@pattern("Gather")
def quantized_table(editor: Editor, node: Node) -> None:
    """Moves a Gather ahead of the DequantizeLinear, so that only the rows that it looks up are converted."""
    table, indices = source(node.input(0), "DequantizeLinear"), node.input(1)
    if table is None or table.input(0).dtype not in BYTES or not (rank := table.input(0).rank):
        return
    axis, along = _axis(table), node.attribute("axis")
    rows = editor.like(node, table.input(0), indices)
    if is_per_tensor(table):
        new = editor.like(table, rows, *table.inputs[1:])
    elif axis is None or not -rank <= along < rank:
        return
    elif axis != along % rank:
        new = editor.like(table, rows, *table.inputs[1:], axis=axis if axis < along % rank else axis - rank)
    else:  # Each row has its own scale and zero point, which are looked up with it.

        def looked_up(values: Value) -> Value:
            shape = np.array([-1] + [1] * (rank - 1 - axis), np.int64)
            return editor.op("Gather", editor.op("Reshape", values, shape), indices)

        new = editor.op("DequantizeLinear", rows, np.float32(1))
        if zero := table.optional(2):
            new = editor.op("Sub", new, editor.op("DequantizeLinear", looked_up(zero), np.float32(1)))
        new = editor.op("Mul", new, looked_up(table.input(1)))
    editor.replace(node.outputs[0], new)


@pattern("DequantizeLinear")
def dequantized_constant(editor: Editor, node: Node) -> None:
    """What no integer kernel has taken is converted once, so that the float kernels can pack it."""
    stored, result = node.input(0), node.outputs[0]
    if stored.constant is None or stored.uses > _MOST_COPIES or result.is_output:
        return
    if any(is_op(reader, "Gather") for reader in result.consumers):
        return
    if (array := _constant(result)) is not None:
        editor.replace(result, Value.of(array))
