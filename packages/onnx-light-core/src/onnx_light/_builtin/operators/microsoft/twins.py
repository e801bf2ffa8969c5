"""Operators that onnxruntime had before ONNX did, or has in another layout.

Each is translated into its standard twin when the model loads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_light import DType, Node, Schema, Trait, Value

from .._support import one_of
from .._translation import Op, all_outputs, cast, indices, like_input, numbers_like, shaped_as
from .._window import window_counts
from .common import DOMAIN, Inferred, dims_of, dtype_of, product_shape, shape_of

_WINDOW: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "dilations": None,
    "kernel_shape": None,
    "pads": None,
    "strides": None,
}
_WINDOW_KINDS = dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], "INTS")
_SAMPLING_MODES = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}


def _as_scalar(op: Op, x: Value) -> Value:
    return x if x.shape == () else op("Reshape", x, indices())


def _as_vector(op: Op, x: Value) -> Value:
    return x if x.rank == 1 else op("Reshape", x, indices(-1))


def _expand_dims(node: Node, op: Op) -> list[Value]:
    axis = op("Reshape", cast(op, node.input(1), DType.INT64), indices(1))
    return [op("Unsqueeze", node.input(0), axis)]


def _gather_nd(node: Node, op: Op) -> list[Value]:
    return [op("GatherND", node.input(0), cast(op, node.input(1), DType.INT64))]


def _grid_sample(node: Node, op: Op) -> list[Value]:
    mode = _SAMPLING_MODES[one_of(node.attribute("mode"), _SAMPLING_MODES, "mode")]
    return [op("GridSample", *node.inputs, **node.attributes | {"mode": mode})]


def _pad(node: Node, op: Op) -> list[Value]:
    value = node.optional(2)
    pads = _as_vector(op, node.input(1))
    return [op("Pad", node.input(0), pads, value and _as_scalar(op, value), **node.attributes)]


def _range(node: Node, op: Op) -> list[Value]:
    start, limit, delta = node.input(0), node.input(1), node.optional(2)
    step = numbers_like(op, 1, start) if delta is None else _as_scalar(op, delta)
    return [op("Range", _as_scalar(op, start), _as_scalar(op, limit), step)]


def _unique(node: Node, op: Op) -> list[Value]:
    values, _, inverse, counts = all_outputs(op("Unique", node.input(0), outputs=4, sorted=0))
    return [values, inverse, counts]


def _matmul_integer16(node: Node, op: Op) -> list[Value]:
    dtype = _integer16_type(node)
    return [op("MatMul", cast(op, node.input(0), dtype), cast(op, node.input(1), dtype))]


def _integer16_type(node: Node) -> DType:
    return DType.UINT32 if dtype_of(node, 0) == dtype_of(node, 1) == DType.UINT16 else DType.INT32


def _channels_first(op: Op, x: Value, rank: int) -> Value:
    return op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])


def _channels_last(op: Op, x: Value, rank: int) -> Value:
    return op("Transpose", x, perm=[0, *range(2, rank), 1])


def _image_rank(node: Node, *shaped_inputs: int) -> int:
    if kernel_shape := node.attribute("kernel_shape"):
        return len(kernel_shape) + 2
    for index in shaped_inputs:
        if shape := shape_of(node, index):
            return len(shape)
    raise ValueError("it needs the attribute 'kernel_shape'")


def _qlinear_conv(node: Node, op: Op) -> list[Value]:
    attributes = dict(node.attributes)
    if not attributes.pop("channels_last", 0):
        return [op("QLinearConv", *node.inputs, **attributes)]
    rank = _image_rank(node, 3, 0)
    y = op("QLinearConv", _channels_first(op, node.input(0), rank), *node.inputs[1:], **attributes)
    return [_channels_last(op, y, rank)]


def _nhwc_max_pool(node: Node, op: Op) -> list[Value]:
    rank = _image_rank(node)
    return [
        _channels_last(op, op("MaxPool", _channels_first(op, node.input(0), rank), **node.attributes), rank)
    ]


def _infer_expand_dims(node: Node) -> Inferred:
    shape, axis = shape_of(node), node.input(1).constant
    if shape is None or axis is None:
        return [(dtype_of(node), None if shape is None else (None,) * (len(shape) + 1))]
    position = range(len(shape) + 1)[np.asarray(axis).item()]
    return [(dtype_of(node), (*shape[:position], 1, *shape[position:]))]


def _infer_pad(node: Node) -> Inferred:
    shape, pads = shape_of(node), node.input(1).constant
    if shape is None or pads is None:
        return [(dtype_of(node), shape and (None,) * len(shape))]
    added = pads.reshape(2, -1).sum(axis=0).tolist()
    return [(dtype_of(node), tuple(size + more for size, more in zip(shape, added, strict=True)))]


def _infer_unique(node: Node) -> Inferred:
    return [(dtype_of(node), (None,)), (DType.INT64, dims_of(node, 0, 1)), (DType.INT64, (None,))]


def _infer_integer16(node: Node) -> Inferred:
    return [(_integer16_type(node), product_shape(shape_of(node, 0), shape_of(node, 1)))]


def _infer_conv(node: Node) -> Inferred:
    x, w = shape_of(node, 0), shape_of(node, 3)
    if not x or not w:
        return [(dtype_of(node, 7), None)]
    if node.attribute("channels_last"):
        return [(dtype_of(node, 7), (x[0], *window_counts(x[1:-1], w[2:], node.attributes), w[0]))]
    return [(dtype_of(node, 7), (x[0], w[0], *window_counts(x[2:], w[2:], node.attributes)))]


def _infer_pool(node: Node) -> Inferred:
    x = dims_of(node, 0, _image_rank(node))
    image = window_counts(x[1:-1], node.attributes["kernel_shape"], node.attributes, pooling=True)
    return [(dtype_of(node), (x[0], *image, x[-1]))]


def _twin(
    op_type: str,
    infer: Callable[[Node], Any],
    translate: Callable[[Node, Op], list[Value]],
    traits: Trait = Trait.NONE,
    **defaults: Any,
) -> Schema:
    return Schema(
        op_type, DOMAIN, infer, translate, traits=traits, attributes=defaults, attribute_kinds=_WINDOW_KINDS
    )


SCHEMAS = [
    _twin("ExpandDims", _infer_expand_dims, _expand_dims, Trait.VIEW | Trait.MOVEMENT),
    _twin("GatherND", shaped_as("GatherND"), _gather_nd, Trait.MOVEMENT | Trait.PICKING),
    _twin(
        "GridSample",
        shaped_as("GridSample"),
        _grid_sample,
        align_corners=0,
        mode="bilinear",
        padding_mode="zeros",
    ),
    _twin("MatMulInteger16", _infer_integer16, _matmul_integer16),
    _twin("NhwcMaxPool", _infer_pool, _nhwc_max_pool, ceil_mode=0, **_WINDOW),
    _twin("Pad", _infer_pad, _pad, mode="constant"),
    _twin("QLinearConv", _infer_conv, _qlinear_conv, channels_last=0, group=1, **_WINDOW),
    _twin("Range", shaped_as("Range"), _range),
    _twin("Trilu", like_input, lambda node, op: [op("Trilu", *node.inputs, **node.attributes)], upper=1),
    _twin("Unique", _infer_unique, _unique),
]
