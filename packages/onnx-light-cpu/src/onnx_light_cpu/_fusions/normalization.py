"""Layer, RMS, batch and group normalisation."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Editor, Node, Schema, Value, pattern
from onnx_light.patterns import Match, Pattern, constant, op, scalar, value

from .conv.layout import Layout, Rules
from .elementwise.operations import activation_after
from .epilogue import is_round
from .matching import DOMAIN, along_last_axis, is_float, is_last_axis, same_shape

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


def _is_filled_with(number: float) -> Pattern:
    return constant(where=lambda values: values.ndim == 1 and bool((values == number).all()))


_GROUPED = op("Reshape", _X, constant("target")).named("grouped")
_STANDARDIZED = op(
    "InstanceNormalization", _GROUPED, _is_filled_with(1).named("ones"), _is_filled_with(0)
).named("groups")


@pattern(
    op("Reshape", _STANDARDIZED, value())
    .optionally("Mul", constant("scale"))
    .optionally("Add", constant("bias"))
)
def group_normalization(editor: Editor, match: Match) -> None:
    """PyTorch exports it as an instance normalization of the image reshaped to [batch, groups, -1]."""
    x, groups = match["x"], len(match.array("ones"))
    if not x.shape or len(x.shape) < 3 or match.array("target").tolist() != [0, groups, -1]:
        return
    channels = x.shape[1]
    if not same_shape(x, match.result) or match.node("grouped").attribute("allowzero"):
        return
    if not isinstance(channels, int) or not groups or channels % groups:
        return
    scale, bias = _per_channel(match, "scale", 1, channels), _per_channel(match, "bias", 0, channels)
    if scale is not None and bias is not None:
        epsilon = match.node("groups").attribute("epsilon")
        editor.replace(
            match.result, editor.op("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=epsilon)
        )


def _per_channel(match: Match, name: str, default: float, channels: int) -> Array | None:
    """Returns the constant of this name as a vector, or None unless it varies only with the channel."""
    if not match.get(name):
        return np.full(channels, default, np.float32)
    shape = (channels, *[1] * ((match["x"].rank or 0) - 2))
    values = match.array(name)
    return values.ravel() if values.shape in (shape, (1, *shape)) else None


def _channels_last(layout: Layout, node: Node, rank: int) -> Value | None:
    x = node.input(0)
    if (
        not layout.is_converted(x)
        or not is_float(x)
        or (node.op_type == "GroupNormalization" and node.opset < 21)
    ):
        return None
    inputs = layout.last(x, rank), *node.inputs[1:]
    return layout.editor.op("ChannelsLastGroupNormalization", *inputs, domain=DOMAIN, **node.attributes)


LAYOUT_RULES: Rules = {
    ("", "GroupNormalization"): _channels_last,
    ("", "InstanceNormalization"): _channels_last,
}
SCHEMAS = [
    Schema("ChannelsLastGroupNormalization", DOMAIN, lambda node: [(DType.FLOAT, node.input(0).shape)])
]


@pattern(f"{DOMAIN}:ChannelsLastGroupNormalization")
def normalization_epilogue(editor: Editor, node: Node) -> None:
    if "activation" not in node.attributes and (found := activation_after(editor, node.outputs[0])):
        function, result = found
        editor.replace(result, editor.like(node, *node.inputs, **function.as_attributes()))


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
