"""Dynamic quantization: an integer product, its Cast and its scales become one step with a float result."""

from __future__ import annotations

import numpy as np

from onnx_light import DType, Editor, pattern
from onnx_light.patterns import Match, constant, op, value

from ..matching import DOMAIN, permutation
from .matching import Operands, is_single

_SUMS = op(["MatMulInteger", "ConvInteger"], ...).named("sums")
_X_SCALE, _W_SCALE = value("x scale", where=is_single), constant("w scale")
_SCALE = op("Mul", _X_SCALE, _W_SCALE, shared=True) | _W_SCALE | _X_SCALE


@pattern(op("Cast", _SUMS, to=DType.FLOAT) * _SCALE)
def scaled_integer_product(editor: Editor, match: Match) -> None:
    node, shape, w_scale = match.node("sums"), match["sums"].shape, match.get("w scale")
    is_conv = node.op_type == "ConvInteger"
    if not shape or (w_scale and not is_single(w_scale) and (is_conv or w_scale.shape != shape[-1:])):
        return
    x, w, x_zero, w_zero = map(node.optional, range(4))
    operands = Operands(x, match.get("x scale"), x_zero, w, w_scale or np.float32(1), w_zero)
    op_type = "QuantizedConv" if is_conv else "QuantizedLinear"
    editor.replace(match.result, editor.op(op_type, *operands, domain=DOMAIN, **node.attributes))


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
