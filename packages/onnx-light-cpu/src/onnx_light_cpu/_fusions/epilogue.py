"""What a matrix product or a convolution can do to its result before it stores it.

One bias, one addend and one activation are applied in the model's order. A factor or a second bias has to be
moved or regrouped, which changes the rounding. That is done only where the sums are rounded anyway.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_light import Array, Editor, Node, Value

from .elementwise.operations import activation_after
from .matching import along_last_axis, is_float, only_reader, same_shape

# A factor outside this range could make a sum overflow or underflow where the model's does not.
_SMALLEST_FACTOR, _LARGEST_FACTOR = 1e-12, 1e6
_SMALLEST_WEIGHTS = 1e-30  # Scaled weights that are all below this are about to lose digits.
_MOST_CANCELLATION = 256  # Two biases are added up only if the first is at most this many times their sum.
# A round number is a multiple of 2**-16, or has at most 7 significant bits.
_ROUND_FRACTION_BITS, _ROUND_SIGNIFICANT_BITS = 16, 7


@dataclass(eq=False, repr=False)
class Epilogue:
    """result = activation(product * scale + bias + addend), with a scale and a bias along the last axis."""

    result: Value
    scale: Array | None = None
    bias: Array | None = None
    addend: Value | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


def is_round(numbers: Array) -> Array:
    """Tells for each number whether it is one such as 25 or 3/16, which trained weights hardly ever are."""
    wide = numbers.astype(np.float64)
    fixed, floating = wide * 2**_ROUND_FRACTION_BITS, np.frexp(wide)[0] * 2**_ROUND_SIGNIFICANT_BITS
    return (fixed == np.rint(fixed)) | (floating == np.rint(floating))


def _may_sum_exactly(weights: Array) -> bool:
    """Returns whether some output channel has only round weights, as a box filter or a count does.

    The channels lie along the first axis. One of zeros does not count, since its bias is computed exactly.
    """
    if weights.size == 0:
        return False
    first_weights = weights
    while first_weights.ndim > 1:
        first_weights = first_weights[:, 0]
    candidates = weights[is_round(first_weights)]
    within = tuple(range(1, weights.ndim))
    return bool(np.any(is_round(candidates).all(within) & candidates.any(within)))


def _take_term(found: Epilogue, term: Array) -> bool:
    if found.bias is None:
        found.bias = term
        return True
    total = found.bias + term
    # Adding a large number and taking it away again is a way to round, which their sum would not do.
    cancels = np.abs(found.bias) / _MOST_CANCELLATION > np.maximum(np.abs(total), 1)
    if cancels.any() or not np.isfinite(total).all():
        return False
    found.bias = total
    return True


def _take_factor(found: Epilogue, factor: Array) -> bool:
    scale = factor if found.scale is None else found.scale * factor
    bias = None if found.bias is None else found.bias * factor
    size = np.abs(scale)
    if not np.all((size < _LARGEST_FACTOR) & ((size > _SMALLEST_FACTOR) | (factor == 0))):
        return False
    if bias is not None and not np.isfinite(bias).all():
        return False
    found.scale, found.bias = scale, bias
    return True


def _take_constant(found: Epilogue, node: Node, vector: Array, weights: Array | None) -> bool:
    """Takes a node with a constant operand into the scale and the bias, and returns whether it could."""
    is_term = node.op_type in ("Add", "Sub")
    regroups = not is_term or found.bias is not None
    if regroups and (weights is None or _may_sum_exactly(weights)):
        return False
    if is_term:
        return _take_term(found, vector if node.op_type == "Add" else -vector)
    if node.op_type == "Mul":
        return _take_factor(found, vector)
    # Only a power of two has an exact reciprocal.
    return bool(np.all(np.abs(np.frexp(vector)[0]) == 0.5)) and _take_factor(found, 1 / vector)


def _other_operand(node: Node, x: Value) -> Value | None:
    """Returns y if the node computes x + y, x - y, x * y or x / y."""
    if len(node.inputs) != 2 or node.attributes or node.inputs[0] is node.inputs[1]:
        return None
    if node.inputs[0] is x:
        return node.inputs[1]
    return node.inputs[0] if node.op_type in ("Add", "Mul") else None


def find_epilogue(editor: Editor, product: Value, bias: Array | None, weights: Array | None) -> Epilogue:
    """Takes as many of the nodes after a product as an epilogue can do. `bias` is in the product already.

    `weights` has the output channels along its first axis. Without it, nothing is regrouped.
    """
    found = Epilogue(product, bias=bias)
    while (node := only_reader(found.result, "Add", "Sub", "Mul", "Div")) and editor.may_remove(node):
        other = _other_operand(node, found.result)
        if other is None or not is_float(other):
            break
        vector = along_last_axis(other, found.result)
        if vector is None:
            if node.op_type == "Add" and same_shape(other, found.result):
                found.addend, found.result = other, node.outputs[0]
            break
        with np.errstate(all="ignore"):
            if not _take_constant(found, node, vector, weights):
                break
        found.result = node.outputs[0]
    if last := activation_after(editor, found.result):
        function, found.result = last
        found.attributes = function.as_attributes()
    return found


def _scaled(weights: Array, scale: Array) -> Array | None:
    """Returns the weights with a factor for each channel, unless that takes them out of float32's range."""
    if weights.shape[:1] != scale.shape:
        return None
    factors = scale.reshape(-1, *[1] * (weights.ndim - 1))
    with np.errstate(all="ignore"):
        scaled: Array = weights * factors
    if not _SMALLEST_WEIGHTS < max(scaled.max(initial=0), -scaled.min(initial=0)) < np.inf:
        return None
    if not scaled.all():  # A weight that has underflowed to 0 would turn an infinite input into NaN.
        lost = (scaled == 0) & (weights != 0) & (factors != 0)
        scaled[lost] = np.copysign(np.finfo(np.float32).smallest_subnormal, scaled[lost])
    return scaled


def fold_epilogue(
    editor: Editor, product: Value, bias: Array | None, weights: Array
) -> tuple[Epilogue, Array | None]:
    """Does `find_epilogue` for a kernel that has no scale, and also returns the weights if it scaled them."""
    found = find_epilogue(editor, product, bias, weights)
    if found.scale is None:
        return found, None
    if (scaled := _scaled(weights, found.scale)) is None:
        return find_epilogue(editor, product, bias, None), None
    return found, scaled
