"""com.microsoft's QLinear operators, as nodes that the other 8-bit fusions and kernels take."""

from __future__ import annotations

import numpy as np

from onnx_light import DType, Editor, Node, Value, pattern

from ..matching import DOMAIN
from .matching import BYTES, Operands, is_single, sums_fit

# For each float operator, how many quantized inputs its QLinear form has, and the attributes that it takes.
_FLOAT_FORMS: dict[str, tuple[int, set[str]]] = {
    "Add": (2, set()),
    "Mul": (2, set()),
    "Sigmoid": (1, set()),
    "LeakyRelu": (1, {"alpha"}),
    "GlobalAveragePool": (1, {"channels_last"}),
}


def _per_tensor(dtype: DType, scale: Value | None, zero: Value | None) -> bool:
    typed = dtype in BYTES and scale is not None and scale.dtype == DType.FLOAT
    return typed and is_single(scale) and (zero is None or (is_single(zero) and zero.dtype == dtype))


@pattern(*(f"com.microsoft:QLinear{name}" for name in _FLOAT_FORMS))
def qlinear_operator(editor: Editor, node: Node) -> None:
    """Spells the operator out with DequantizeLinear and QuantizeLinear.

    Each input comes with its scale and zero point, and those of the result follow.
    """
    op_type = node.op_type.removeprefix("QLinear")
    (count, known), attributes = _FLOAT_FORMS[op_type], dict(node.attributes)
    if set(attributes) - known or attributes.pop("channels_last", 0) or len(node.inputs) > 3 * count + 2:
        return
    parts = [(node.input(i), node.optional(i + 1), node.optional(i + 2)) for i in range(0, 3 * count, 3)]
    dtype, scale, zero = node.input(0).dtype, node.optional(3 * count), node.optional(3 * count + 1)
    if not _per_tensor(dtype, scale, zero) or not all(_per_tensor(x.dtype, *rest) for x, *rest in parts):
        return
    if op_type == "GlobalAveragePool" and (node.input(0).rank or 0) < 3:
        return
    result = editor.op(op_type, *(editor.op("DequantizeLinear", *part) for part in parts), **attributes)
    editor.replace(
        node.outputs[0], editor.op("QuantizeLinear", result, scale, zero or np.zeros((), dtype.numpy))
    )


@pattern("com.microsoft:QGemm")
def qgemm(editor: Editor, node: Node) -> None:
    x, x_scale, x_zero, w, w_scale, w_zero, bias, y_scale, y_zero = map(node.optional, range(9))
    attributes = {"alpha": 1, "transA": 0} | node.attributes
    transposed = int(bool(attributes.pop("transB", 0)))
    if attributes != {"alpha": 1, "transA": 0} or not (x and x_scale and w and w_scale and w.shape):
        return
    if x.rank != 2 or w.rank != 2 or bool(y_scale) != bool(y_zero) or not sums_fit(w.shape[transposed]):
        return
    if bias is None or (bias.dtype == DType.INT32 and bias.shape == (w.shape[1 - transposed],)):
        operands = Operands(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
        editor.replace(
            node.outputs[0], editor.op("QuantizedLinear", *operands, domain=DOMAIN, transposed=transposed)
        )
