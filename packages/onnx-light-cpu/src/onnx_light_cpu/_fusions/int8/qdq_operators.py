"""com.microsoft's QLinear operators, as nodes that the other 8-bit fusions and kernels take."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
    "Softmax": (1, {"axis", "opset"}),
    "GlobalAveragePool": (1, {"channels_last"}),
    "AveragePool": (
        1,
        {"auto_pad", "ceil_mode", "channels_last", "count_include_pad", "kernel_shape", "pads", "strides"},
    ),
}


def _per_tensor(dtype: DType, scale: Value | None, zero: Value | None) -> bool:
    typed = dtype in BYTES and scale is not None and scale.dtype == DType.FLOAT
    return typed and is_single(scale) and (zero is None or (is_single(zero) and zero.dtype == dtype))


def _between_conversions(
    editor: Editor,
    node: Node,
    starts: Sequence[int],
    result_grid: int,
    compute: Callable[[list[Value]], Value],
) -> None:
    """Spells the operator out with DequantizeLinear and QuantizeLinear.

    At each of `starts` is an input, then its scale and zero point. Those of the result are at `result_grid`.
    """
    parts = [(node.input(i), node.optional(i + 1), node.optional(i + 2)) for i in starts]
    dtype, scale, zero = parts[0][0].dtype, node.optional(result_grid), node.optional(result_grid + 1)
    if not _per_tensor(dtype, scale, zero) or not all(_per_tensor(x.dtype, *rest) for x, *rest in parts):
        return
    result = compute([editor.op("DequantizeLinear", *part) for part in parts])
    editor.replace(
        node.outputs[0], editor.op("QuantizeLinear", result, scale, zero or np.zeros((), dtype.numpy))
    )


@pattern(*(f"com.microsoft:QLinear{name}" for name in _FLOAT_FORMS))
def qlinear_operator(editor: Editor, node: Node) -> None:
    op_type = node.op_type.removeprefix("QLinear")
    (count, known), attributes = _FLOAT_FORMS[op_type], dict(node.attributes)
    if (
        set(attributes) - known
        or len(node.inputs) > 3 * count + 2
        or not all(map(node.optional, range(0, 3 * count, 3)))
    ):
        return
    rank, is_channels_last = node.input(0).rank or 0, attributes.pop("channels_last", 0)
    if op_type.endswith("Pool") and rank < 3:
        return
    if op_type == "AveragePool" and "kernel_shape" not in attributes:
        return
    if op_type == "Softmax":
        if "opset" not in attributes:
            return
        # Before opset 13, all the axes from `axis` on count as one.
        attributes = {"axis": node.attribute("axis"), "opset": 13 if attributes["opset"] >= 13 else 11}

    def compute(operands: list[Value]) -> Value:
        if not is_channels_last:
            return editor.op(op_type, *operands, **attributes)
        image = editor.op("Transpose", operands[0], perm=[0, rank - 1, *range(1, rank - 1)])
        return editor.op("Transpose", editor.op(op_type, image, **attributes), perm=[0, *range(2, rank), 1])

    _between_conversions(editor, node, range(0, 3 * count, 3), 3 * count, compute)


@pattern("com.microsoft:QLinearConcat", "com.microsoft:QLinearWhere")
def qlinear_selection(editor: Editor, node: Node) -> None:
    count = len(node.inputs)
    if node.op_type == "QLinearWhere":
        if count in (8, 9) and all(map(node.optional, (0, 1, 4))):
            _between_conversions(
                editor, node, (1, 4), 7, lambda parts: editor.op("Where", node.input(0), *parts)
            )
    elif count > 2 and count % 3 == 2 and all(node.inputs[2::3]) and "axis" in node.attributes:
        axis = node.attributes["axis"]
        _between_conversions(
            editor, node, range(2, count, 3), 0, lambda parts: editor.op("Concat", *parts, axis=axis)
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
