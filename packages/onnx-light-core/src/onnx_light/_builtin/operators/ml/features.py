"""Scaling, filling in, selecting and joining numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_light import Array, DType, Node, Schema, Trait, kernel

from .._support import check_range, checked_shape
from .common import DOMAIN, Inferred, choose, input_type, sample_count, vector, with_defaults


def _per_feature(name: str, values: Array, x: Array) -> Array:
    if values.size == 1:
        return values.reshape(())
    if x.shape[-1:] != values.shape:
        raise ValueError(f"{name} has {values.size} values, but the input has shape {x.shape}")
    return values


@kernel("Scaler", DOMAIN)
class Scaler:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        self._offset = np.array(attributes.get("offset") or [0], np.float32)
        self._scale = np.array(attributes.get("scale") or [1], np.float32)

    def __call__(self, x: Array) -> Array:
        scaled = (x - _per_feature("offset", self._offset, x)) * _per_feature("scale", self._scale, x)
        return scaled.astype(np.float32, copy=False)


@kernel("Normalizer", DOMAIN)
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"expected an input of rank 1 or 2, got shape {x.shape}")
    order = choose("norm", norm, {"MAX": None, "L1": 1, "L2": 2})
    x = x.astype(np.float64)  # so that the squares cannot overflow
    if order is None:
        divisor = x.max(axis=-1, keepdims=True, initial=-np.inf)
    else:
        divisor = np.linalg.norm(x, order, axis=-1, keepdims=True)
    return (x / np.where(divisor == 0, 1, divisor)).astype(np.float32)


@kernel("Binarizer", DOMAIN)
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return (x > threshold).astype(x.dtype)


@kernel("Imputer", DOMAIN)
class Imputer:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        floats = vector(attributes, "imputed_value_floats", np.float32)
        integers = vector(attributes, "imputed_value_int64s", np.int64)
        if bool(floats.size) == bool(integers.size):
            raise ValueError("expected exactly one of imputed_value_floats and imputed_value_int64s")
        self._imputed = floats if floats.size else integers
        self._replaced = attributes["replaced_value_float" if floats.size else "replaced_value_int64"]

    def __call__(self, x: Array) -> Array:
        if x.dtype.kind != self._imputed.dtype.kind:
            raise ValueError(f"the imputed values are {self._imputed.dtype}, but the input is {x.dtype}")
        missing = np.isnan(x) if math.isnan(self._replaced) else x == self._replaced
        return np.where(missing, _per_feature("imputed_value", self._imputed, x).astype(x.dtype), x)


@kernel("ArrayFeatureExtractor", DOMAIN)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    """As in onnxruntime, which exporters rely on, the indices are flattened and a vector gives one row."""
    if x.ndim == 0:
        raise ValueError("expected an input of rank 1 or more, got a scalar")
    check_range(indices, "the indices", 0, x.shape[-1] - 1)
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


@kernel("FeatureVectorizer", DOMAIN)
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int] = ()) -> Array:
    """Each input is cut, or padded with zeros, to its entry of `inputdimensions`."""
    tables = [x.reshape(len(x), math.prod(x.shape[1:])) for x in map(np.atleast_2d, inputs)]
    widths = inputdimensions or [table.shape[1] for table in tables]
    if len(widths) != len(tables) or min(widths) < 0:
        raise ValueError(f"inputdimensions must give the widths of {len(tables)} inputs, got {widths}")
    if len({len(table) for table in tables}) > 1:
        raise ValueError(f"the inputs must have equally many samples, got {[x.shape for x in inputs]}")
    checked_shape((len(tables[0]), sum(widths)), 8)
    fitted = [
        np.pad(table[:, :width], ((0, 0), (0, max(0, width - table.shape[1]))))
        for table, width in zip(tables, widths, strict=True)
    ]
    return np.concatenate(fitted, axis=1, dtype=np.float32)


def _infer_floats(node: Node) -> Inferred:
    return [(DType.FLOAT, input_type(node)[1])]


def _infer_extractor(node: Node) -> Inferred:
    dtype, shape = input_type(node)
    indices = node.inputs[1] if len(node.inputs) > 1 else None
    dims = None if indices is None else indices.shape
    count = None if dims is None or any(dim is None for dim in dims) else math.prod(dims)
    return [(dtype, (*(shape[:-1] or (1,)), count) if shape else None)]


def _infer_vectorizer(node: Node) -> Inferred:
    return [(DType.FLOAT, (sample_count(node), sum(node.attributes.get("inputdimensions", ())) or None))]


SCHEMAS = [
    Schema("ArrayFeatureExtractor", DOMAIN, _infer_extractor),
    Schema("Binarizer", DOMAIN, lambda node: [input_type(node)], traits=Trait.ELEMENT_WISE),
    Schema("FeatureVectorizer", DOMAIN, _infer_vectorizer),
    Schema("Imputer", DOMAIN, lambda node: [input_type(node)]),
    Schema("Normalizer", DOMAIN, _infer_floats),
    Schema("Scaler", DOMAIN, _infer_floats),
]
