"""Dynamic quantization: an integer product, its Cast and its scales become one step with a float result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_light import Array, DType, Editor, Node, Value, pattern
from onnx_light.patterns import Match, constant, op, value

from ..matching import DOMAIN, is_op, permutation, source
from .matching import Operands, is_single

_SUMS = op(["MatMulInteger", "ConvInteger"], ...).named("sums")
_X_SCALE, _W_SCALE = value("x scale", where=is_single), constant("w scale")
_SCALE = op("Mul", _X_SCALE, _W_SCALE, shared=True) | _W_SCALE | _X_SCALE
# Older quantizers add the bias to the sums. They divide it by the input's scale in every run.
_BIASED_SUMS = _SUMS | _SUMS + value("bias")


def _is_by_channel(x: Value, result: Sequence[object], is_conv: bool) -> bool:
    """Returns whether it broadcasts to one number for each output channel of a product with this shape."""
    wanted = (result[1], *[1] * (len(result) - 2)) if is_conv else (result[-1],)
    return (
        x.shape is not None
        and len(x.shape) <= len(result)
        and x.shape == (1,) * (len(x.shape) - len(wanted)) + wanted
    )


def _as_vector(editor: Editor, x: Value) -> Value | Array:
    if x.rank in (0, 1):
        return x
    if x.constant is not None:
        return x.constant.ravel()
    reshape = source(x, "Reshape")
    if reshape and reshape.input(0).rank == 1:
        return reshape.input(0)
    return editor.op("Reshape", x, np.array([-1], np.int64))


def _dynamically_quantized(editor: Editor, x: Value) -> Sequence[Value | None]:
    """Returns the bytes, the scale and the zero point. All the products of one input share them."""
    for reader in x.consumers:
        if (
            is_op(reader, "DynamicQuantizeLinear")
            and len(reader.outputs) == 3
            and all(y.name for y in reader.outputs)
        ):
            return reader.outputs
    new = editor.op("DynamicQuantizeLinear", x, outputs=3).producer
    return new.outputs if new else ()


@pattern(op("Cast", _BIASED_SUMS, to=DType.FLOAT) * _SCALE)
def scaled_integer_product(editor: Editor, match: Match) -> None:
    node, shape, w_scale = match.node("sums"), match["sums"].shape, match.get("w scale")
    is_conv = node.op_type == "ConvInteger"
    if not shape or (w_scale and not _is_by_channel(w_scale, shape, is_conv) and not is_single(w_scale)):
        return
    bias = match.get("bias")
    if bias and not _is_by_channel(bias, shape, is_conv):
        return
    x, w, x_zero, w_zero = map(node.optional, range(4))
    scale = np.float32(1) if w_scale is None else _as_vector(editor, w_scale)
    operands = Operands(
        x, match.get("x scale"), x_zero, w, scale, w_zero, bias=bias and _as_vector(editor, bias)
    )
    op_type = "QuantizedConv" if is_conv else "QuantizedLinear"
    editor.replace(match.result, editor.op(op_type, *operands, domain=DOMAIN, **node.attributes))


@pattern("com.microsoft:DynamicQuantizeMatMul", "com.microsoft:MatMulIntegerToFloat")
def spell_out_scaled_product(editor: Editor, node: Node) -> None:
    """As QuantizedLinear, these take in the residual and the activation after them."""
    kernel = editor.kernel(node)
    if kernel is None or not kernel.native:
        return
    if node.op_type == "DynamicQuantizeMatMul":
        w, w_scale, w_zero, bias = map(node.optional, range(1, 5))
        x, x_scale, x_zero = _dynamically_quantized(editor, node.input(0))
    else:
        x, w, x_scale, w_scale, x_zero, w_zero, bias = map(node.optional, range(7))
    operands = Operands(x, x_scale, x_zero, w, w_scale, w_zero, bias=bias)
    editor.replace(node.outputs[0], editor.op("QuantizedLinear", *operands, domain=DOMAIN))


_QUANTIZED = op("DynamicQuantizeLinear", op("Transpose", value("x")), shared=True)


@pattern(op("Transpose", _QUANTIZED))
def quantize_in_place(editor: Editor, match: Match) -> None:
    """Drops the Transposes around a quantization between two channels-last convolutions."""
    after, quantize, before = match.nodes
    there, back = permutation(before), permutation(after)
    if (
        quantize.outputs[0].uses > 1
        or not there
        or not back
        or [there[axis] for axis in back] != sorted(there)
    ):
        return
    if new := editor.like(quantize, match["x"]).producer:
        editor.replace([match.result, *quantize.outputs[1:]], new.outputs)
