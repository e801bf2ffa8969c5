"""Layer, RMS and batch normalisation."""

from __future__ import annotations

import numpy as np

from onnx_light import DType, Editor, Node, Value, pattern

from . import order
from .matching import along_last_axis, both_ways, other_input, private, reader, same_shape, scalar, source

_RMS_OPSET = 23


def _mean_input(node: Node | None) -> Value | None:
    """What a ReduceMean averages, if it is over the last axis and keeps it."""
    if node is None or not node.attributes.get("keepdims", 1):
        return None
    x = node.input(0)
    return x if x.rank and node.ints("axes", 1) in ([-1], [x.rank - 1]) else None


def _base_of_square(value: Value | None) -> Value | None:
    node = private(value, "Pow", "Mul")
    if node is None or len(node.inputs) != 2:
        return None
    x = node.input(0)
    return x if (node.inputs[1] is x if node.op_type == "Mul" else scalar(node.inputs[1], x) == 2) else None


def _deviation(value: Value) -> tuple[Value, float] | None:
    """(x, epsilon) if the value is sqrt(mean(x * x) + epsilon)."""
    root = private(value, "Sqrt")
    for mean, small in both_ways(root and private(root.input(0), "Add")):
        x = _base_of_square(_mean_input(private(mean, "ReduceMean")))
        if x is not None and (epsilon := scalar(small, x)) is not None:
            return x, epsilon
    return None


def _inverse_of(value: Value) -> Value | None:
    node = private(value, "Reciprocal", "Div")
    if node is None or node.op_type == "Reciprocal":
        return node.input(0) if node else None
    return node.input(1) if scalar(node.input(0), node.input(1)) == 1 else None


def _uncentred(value: Value) -> Value | None:
    """x, if the value is x - mean(x)."""
    node = source(value, "Sub")
    return (
        node.input(0) if node and _mean_input(source(node.input(1), "ReduceMean")) is node.input(0) else None
    )


@pattern("Div", "Mul", order=order.CANONICAL)
def layer_normalization(editor: Editor, node: Node) -> None:
    result = node.outputs[0]
    if result.dtype != DType.FLOAT or not result.shape or not isinstance(width := result.shape[-1], int):
        return
    quotients = (
        [(node.input(0), node.input(1))]
        if node.op_type == "Div"
        else [(a, inverse) for a, b in both_ways(node) if (inverse := _inverse_of(b))]
    )
    for x, divisor in quotients:
        found = _deviation(divisor)
        if found is None or found[0] is not x:
            continue
        original, scale, bias = _uncentred(x), None, None
        if (mul := reader(result, "Mul")) and (
            scale := along_last_axis(other_input(mul, result), result)
        ) is not None:
            result = mul.outputs[0]
        add = reader(result, "Add") if original else None
        if add and (bias := along_last_axis(other_input(add, result), result)) is not None:
            result = add.outputs[0]
        scale = np.ones(width, np.float32) if scale is None else scale
        if original:
            new = editor.op("LayerNormalization", original, scale, bias, epsilon=found[1])
        else:
            new = editor.op("RMSNormalization", x, scale, opset=_RMS_OPSET, epsilon=found[1])
        editor.replace(result, new)
        return


@pattern("BatchNormalization", order=order.CANONICAL)
def batch_normalization(editor: Editor, node: Node) -> None:
    """As a product and a sum, which a convolution before it can take in."""
    x, attributes = node.input(0), node.attributes
    constants = [value.constant for value in node.inputs[1:] if value and value.constant is not None]
    if len(node.outputs) > 1 or attributes.get("training_mode") or not attributes.get("spatial", 1):
        return
    if (
        x.dtype != DType.FLOAT
        or len(x.shape or ()) < 2
        or [c.shape for c in constants] != [(x.shape or ())[1:2]] * 4
    ):
        return
    scale, bias, mean, variance = (
        c.astype(np.float64).reshape(-1, *[1] * (len(x.shape or ()) - 2)) for c in constants
    )
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))
        offset = bias - mean * factor
        # Far from 0, x * factor and the offset would cancel, and take the result's digits with them.
        if np.all(np.abs(mean * factor) <= 256 * np.maximum(np.abs(scale), np.abs(bias))):
            shifted, shift = x, offset
        else:
            shifted, shift = editor.op("Sub", x, mean.astype(np.float32)), bias
        new = editor.op("Add", editor.op("Mul", shifted, factor.astype(np.float32)), shift.astype(np.float32))
    editor.replace(node.outputs[0], new)


@pattern("LayerNormalization", "RMSNormalization", order=order.CHAIN - 10)
def residual_normalization(editor: Editor, node: Node) -> None:
    """For the sums that no product has taken in."""
    total, add = node.input(0), source(node.input(0), "Add")
    usual = len(node.outputs) == 1 and total.rank in (2, 3) and node.attributes.get("stash_type", 1) == 1
    if add is None or not usual or node.attributes.get("axis", -1) not in (-1, len(total.shape or ()) - 1):
        return
    if total.dtype != DType.FLOAT or not all(value and same_shape(value, total) for value in add.inputs):
        return
    if any(value and value.shape != (total.shape or ())[-1:] for value in node.inputs[1:]):
        return
    op_type = (
        "SkipLayerNormalization"
        if node.op_type == "LayerNormalization"
        else "SkipSimplifiedLayerNormalization"
    )
    if all(value is None or value.constant is not None for value in node.inputs[1:]):
        epsilon = node.attributes.get("epsilon", 1e-5)
        new = editor.op(
            op_type, *add.inputs, *node.inputs[1:], domain="com.microsoft", outputs=4, epsilon=epsilon
        )
        if new.producer:
            editor.replace([node.outputs[0], total], [new, new.producer.outputs[3]])


REWRITES = [layer_normalization, batch_normalization, residual_normalization]
