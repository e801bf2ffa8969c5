"""Layer, RMS and batch normalisation."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Editor, Node, pattern
from onnx_light.patterns import Match, Pattern, constant, op, scalar, value

from .epilogue import is_round
from .matching import along_last_axis, is_float, is_last_axis, same_shape

_RMS_OPSET = 23
_WITH_RESIDUAL = {
    "LayerNormalization": "SkipLayerNormalization",
    "RMSNormalization": "SkipSimplifiedLayerNormalization",
}


def _reduces_last_axis(node: Node) -> bool:
    axes = node.ints("axes", 1)
    return axes is not None and len(axes) == 1 and is_last_axis(axes[0], node.input(0))


def _mean(x: Pattern, *, shared: bool = False) -> Pattern:
    return op("ReduceMean", x, ..., keepdims=1, where=_reduces_last_axis, shared=shared)


def _normalized(x: Pattern) -> Pattern:
    deviation = op("Sqrt", _mean(x * x | x**2) + scalar("epsilon"))
    quotient = x / deviation | x * (op("Reciprocal", deviation) | 1 / deviation)
    return quotient.optionally("Mul", constant("scale"))


_X = value("x", where=is_float)
_CENTRED = op("Sub", _X, _mean(_X, shared=True), shared=True).named("centred")


def _scale(match: Match) -> Array | None:
    """Returns a factor for each position in a row, or None if the formula's scale is something else."""
    x = match["x"]
    if match.get("scale"):
        return along_last_axis(match["scale"], x)
    return np.ones(x.shape[-1], np.float32) if x.shape and isinstance(x.shape[-1], int) else None


@pattern(_normalized(_CENTRED).optionally("Add", constant("bias")))
def layer_normalization(editor: Editor, match: Match) -> None:
    scale, bias = _scale(match), along_last_axis(match.get("bias"), match["x"])
    if scale is None or (bias is None and match.get("bias")):
        return
    new = editor.op("LayerNormalization", match["x"], scale, bias, epsilon=match.number("epsilon"))
    editor.replace(match.result, new)


@pattern(_normalized(_X))
def rms_normalization(editor: Editor, match: Match) -> None:
    if (scale := _scale(match)) is not None:
        new = editor.op(
            "RMSNormalization", match["x"], scale, opset=_RMS_OPSET, epsilon=match.number("epsilon")
        )
        editor.replace(match.result, new)


def _is_inference(node: Node) -> bool:
    return len(node.outputs) == 1 and not node.attribute("training_mode") and node.attribute("spatial") != 0


_PARAMETERS = ("scale", "bias", "mean", "variance")


@pattern(op("BatchNormalization", _X, *map(constant, _PARAMETERS), where=_is_inference))
def batch_normalization(editor: Editor, match: Match) -> None:
    """Spells the operator out, so that a convolution before it or a chain around it can take it in."""
    shape = match["x"].shape or ()
    if len(shape) < 2 or any(match[name].shape != shape[1:2] for name in _PARAMETERS):
        return
    per_channel = [-1] + [1] * (len(shape) - 2)
    with np.errstate(all="ignore"):
        scale, bias, mean, variance = (
            match.array(name).astype(np.float32).reshape(per_channel) for name in _PARAMETERS
        )
        variance = variance + np.float32(match.nodes[0].attribute("epsilon"))
        deviation = np.sqrt(variance)
        factor = scale / deviation
        # With a variance of 9, a division by 3 can be exact where a product with a third is not.
        may_be_exact = is_round(mean) & (np.square(deviation, dtype=np.float64) == variance)
    centred = editor.op("Sub", match["x"], mean)
    if may_be_exact.any() or not np.isfinite(factor).all():
        scaled = editor.op("Mul", editor.op("Div", centred, deviation), scale)
    else:
        scaled = editor.op("Mul", centred, factor)
    editor.replace(match.result, editor.op("Add", scaled, bias))


_TOTAL = op("Add", _X, value("skip"), shared=True).named("total")


@pattern(op(list(_WITH_RESIDUAL), _TOTAL, constant("scale"), constant("bias") | None, stash_type=1))
def residual_normalization(editor: Editor, match: Match) -> None:
    """Takes in a sum before the normalisation, where no product has taken it."""
    node, total, terms = match.nodes[0], match["total"], (match["x"], match["skip"])
    if len(node.outputs) > 1 or not total.shape or total.rank not in (2, 3):
        return
    if not is_last_axis(node.attribute("axis"), total) or not all(same_shape(term, total) for term in terms):
        return
    if any(vector and vector.shape != total.shape[-1:] for vector in node.inputs[1:]):
        return
    op_type, epsilon = _WITH_RESIDUAL[node.op_type], node.attribute("epsilon")
    new = editor.op(op_type, *terms, *node.inputs[1:], domain="com.microsoft", outputs=4, epsilon=epsilon)
    if new.producer:
        editor.replace([match.result, total], [new, new.producer.outputs[3]])
