"""Experimental operators that ONNX removed in 2019. Converters from Core ML and Caffe2 wrote them.

Each is translated into standard operators when the model loads.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx_light import Node, Schema, Trait, Value

from ..._contract.schema import OutputType
from ._records import sizes_of
from ._translation import Op, as_wide_float, cast_back, indices, like_input, numbers_like, shaped_as

_TO_THE_END = 2**63 - 1


def _times(op: Op, x: Value, node: Node, attribute: str) -> Value:
    factor = node.attribute(attribute)
    if factor is None:
        raise ValueError(f"it lacks the attribute {attribute!r}, which is required")
    return op("Mul", x, numbers_like(op, factor, x))


def _scale(node: Node, op: Op) -> list[Value]:
    x = node.input(0)
    return [cast_back(op, _times(op, as_wide_float(op, x), node, "scale"), x)]


def _affine(node: Node, op: Op) -> list[Value]:
    x = node.input(0)
    scaled = _times(op, as_wide_float(op, x), node, "alpha")
    return [cast_back(op, op("Add", scaled, numbers_like(op, node.attribute("beta"), scaled)), x)]


def _stretched(op_type: str) -> Callable[[Node, Op], list[Value]]:
    """Makes the translation of alpha * f(beta * x), where f is this operator."""

    def translate(node: Node, op: Op) -> list[Value]:
        x = node.input(0)
        inner = op(op_type, _times(op, as_wide_float(op, x), node, "beta"))
        return [cast_back(op, _times(op, inner, node, "alpha"), x)]

    return translate


def _image_scaler(node: Node, op: Op) -> list[Value]:
    x, bias = node.input(0), node.attribute("bias")
    channels = sizes_of(node, 0, 4)[1]
    y = _times(op, as_wide_float(op, x), node, "scale")
    if bias:
        if isinstance(channels, int) and channels != len(bias):
            raise ValueError(f"expected a bias for each of the {channels} channels, got {len(bias)}")
        y = op("Add", y, numbers_like(op, np.reshape(bias, (-1, 1, 1)), y))
    return [cast_back(op, y, x)]


def _crop_window(node: Node) -> tuple[list[int], list[int]]:
    """Returns where the rows and the columns start and end, as Slice takes them."""
    border, size = node.attribute("border"), node.attribute("scale")
    if len(border) != 4 or len(size) not in (0, 2) or min([*border, *size]) < 0:
        raise ValueError(
            f"expected four borders and two sizes or none, none negative, got {border} and {size}"
        )
    left, top, right, bottom = border
    needed = [top + size[0], left + size[1]] if size else [top + bottom, left + right]
    image = sizes_of(node, 0, 4)[2:]
    if any(isinstance(have, int) and have < need for have, need in zip(image, needed, strict=True)):
        raise ValueError(f"the crop needs an image of at least {needed}, got {image}")
    return [top, left], needed if size else [-bottom or _TO_THE_END, -right or _TO_THE_END]


def _crop(node: Node, op: Op) -> list[Value]:
    starts, ends = _crop_window(node)
    return [op("Slice", node.input(0), indices(*starts), indices(*ends), indices(2, 3))]


def _infer_crop(node: Node) -> list[OutputType]:
    shape = sizes_of(node, 0, 4)
    for axis, (start, end) in enumerate(zip(*_crop_window(node), strict=True), 2):
        size = shape[axis]
        shape[axis] = len(range(size)[start:end]) if isinstance(size, int) else None
    return [(node.input(0).dtype, shape)]


def _element_wise(
    op_type: str, translate: Callable[[Node, Op], list[Value]], **defaults: float | None
) -> Schema:
    kinds = dict.fromkeys(defaults, "FLOAT")
    return Schema(
        op_type,
        "",
        like_input,
        translate,
        traits=Trait.ELEMENT_WISE,
        attributes=defaults,
        attribute_kinds=kinds,
    )


SCHEMAS = [
    _element_wise("Affine", _affine, alpha=1.0, beta=0.0),
    _element_wise("ParametricSoftplus", _stretched("Softplus"), alpha=None, beta=None),
    _element_wise("Scale", _scale, scale=1.0),
    _element_wise("ScaledTanh", _stretched("Tanh"), alpha=None, beta=None),
    Schema(
        "Crop",
        "",
        _infer_crop,
        _crop,
        traits=Trait.MOVEMENT | Trait.PICKING,
        attributes={"border": (), "scale": ()},
        attribute_kinds={"border": "INTS", "scale": "INTS"},
    ),
    Schema(
        "DynamicSlice",
        "",
        shaped_as("Slice"),
        lambda node, op: [op("Slice", *node.inputs)],
        traits=Trait.MOVEMENT | Trait.PICKING,
        attributes={},
    ),
    Schema(
        "ImageScaler",
        "",
        like_input,
        _image_scaler,
        attributes={"bias": (), "scale": 1.0},
        attribute_kinds={"bias": "FLOATS"},
    ),
]
