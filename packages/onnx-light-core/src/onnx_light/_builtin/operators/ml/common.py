"""Reading the attributes and inputs that the ai.onnx.ml operators share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from onnx_light import Array, DType, Node

from ...._graph.definitions import onnx_defaults
from .._support import one_of

DOMAIN = "ai.onnx.ml"

Attributes = Mapping[str, Any]
Inferred = list[tuple[DType, tuple[Any, ...] | None]]
T = TypeVar("T")


def with_defaults(node: Node) -> Attributes:
    """Returns the node's attributes, with ONNX's default for each that it leaves out."""
    return {**onnx_defaults(node.domain, node.op_type, node.opset), **node.attributes}


def choose(name: str, value: Any, options: Mapping[Any, T]) -> T:
    return options[one_of(value, options, name)]


def vector(attributes: Attributes, name: str, dtype: Any, size: int | None = None) -> Array:
    """Returns a list attribute as an array, which is empty if the attribute is absent."""
    values = np.asarray(attributes.get(name, ()), dtype).ravel()
    if size is not None and values.size != size:
        raise ValueError(f"{name} must have {size} values, got {values.size}")
    return values


def matrix(attributes: Attributes, name: str, rows: int) -> Array:
    values = vector(attributes, name, np.float32)
    if rows <= 0 or not values.size or values.size % rows:
        raise ValueError(f"{name} must divide into {rows} rows, got {values.size} values")
    return values.reshape(rows, -1)


def class_labels(attributes: Attributes) -> Array:
    strings = vector(attributes, "classlabels_strings", object)
    name = "classlabels_ints" if "classlabels_ints" in attributes else "classlabels_int64s"
    integers = vector(attributes, name, np.int64)
    if bool(strings.size) == bool(integers.size):
        raise ValueError("expected class labels either as strings or as integers")
    return strings if strings.size else integers


def samples(x: Array, features: int | None = None) -> Array:
    """Returns `x` with one sample in each row; a vector is a single sample."""
    if x.ndim not in (1, 2):
        raise ValueError(f"expected an input of shape (samples, features), got {x.shape}")
    if features is not None and x.shape[-1] != features:
        raise ValueError(f"expected {features} features, got {x.shape[-1]}")
    return x if x.ndim == 2 else x[None]


def input_type(node: Node) -> tuple[DType, tuple[Any, ...] | None]:
    value = node.inputs[0] if node.inputs else None
    return (DType.UNDEFINED, None) if value is None else (value.dtype, value.shape)


def sample_count(node: Node) -> Any:
    shape = input_type(node)[1]
    if not shape:
        return None
    return 1 if len(shape) == 1 else shape[0]


def infer_classifier(node: Node, columns: int | None = None) -> Inferred:
    """By default the scores have one column for each class."""
    rows = sample_count(node)
    labels = DType.STRING if node.attributes.get("classlabels_strings") else DType.INT64
    return [(labels, (rows,)), (DType.FLOAT, (rows, columns or class_labels(node.attributes).size))]
