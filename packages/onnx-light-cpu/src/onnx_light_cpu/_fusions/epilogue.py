"""What a matrix product or a convolution can do to its result before it stores it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_light import Array, DType, Editor, Value

from .elementwise.operations import activation_after
from .matching import along_last_axis, other_input, reader, same_shape, scalar


@dataclass
class Epilogue:
    """result = activation(product * scale + bias + addend), with a scale and a bias along the last axis."""

    result: Value
    scale: Array | None = None
    bias: Array | None = None
    addend: Value | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


def _moderate(factors: Array) -> bool:
    """Moving other factors into the weights could overflow or underflow where the model does not."""
    size = np.abs(factors)
    return bool(np.all((size < 1e6) & ((size > 1e-12) | (size == 0))))


def _cancels(bias: Array, term: Array) -> bool:
    """Adding a large number and taking it away again is a way to round, which their sum would not do."""
    return bool(np.any(np.abs(bias) / 256 > np.maximum(np.abs(bias + term), 1)))


def absorb(editor: Editor, product: Value, bias: Array | None = None, *, scaling: bool = True) -> Epilogue:
    """As many of the nodes after a product, to which `bias` is added already, as an epilogue can do."""
    found = Epilogue(product, bias=bias)
    while (node := reader(found.result, "Add", "Sub", "Mul", "Div")) and editor.may_remove(node):
        x, other = found.result, other_input(node, found.result)
        vector = along_last_axis(other, x)
        if (
            other is None
            or other.dtype != DType.FLOAT
            or (node.op_type in ("Sub", "Div") and node.inputs[0] is not x)
        ):
            break
        if vector is None:
            if node.op_type == "Add" and same_shape(other, x):
                found.addend, found.result = other, node.outputs[0]
            break
        if node.op_type in ("Add", "Sub"):
            term = vector if node.op_type == "Add" else -vector
            if found.bias is not None and _cancels(found.bias, term):
                break
            found.bias = term if found.bias is None else found.bias + term
        else:
            if not scaling or (node.op_type == "Div" and not scalar(other, x)):
                break
            factor = vector if node.op_type == "Mul" else 1 / vector
            if not _moderate(scale := factor if found.scale is None else found.scale * factor):
                break
            found.scale, found.bias = scale, None if found.bias is None else found.bias * factor
        found.result = node.outputs[0]
    if last := activation_after(editor, found.result):
        found.attributes, found.result = last[0].as_attributes(), last[1]
    return found
