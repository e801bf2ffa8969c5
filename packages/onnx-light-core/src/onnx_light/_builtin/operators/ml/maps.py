"""Conversions between maps and tensors."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np

from onnx_light import Array, DType, Node, Schema, kernel

from .... import _native
from .._support import checked_shape
from .common import DOMAIN, Inferred, choose, class_labels

_CAST_TYPES = {"TO_FLOAT": DType.FLOAT, "TO_INT64": DType.INT64, "TO_STRING": DType.STRING}


@kernel("ZipMap", DOMAIN)
class ZipMap:
    def __init__(self, node: Node) -> None:
        self.compiled = _native.ZipMap(tuple(class_labels(node.attributes).tolist()))


@kernel("DictVectorizer", DOMAIN)
class DictVectorizer:
    """Keys outside the vocabulary are skipped, as scikit-learn and onnxruntime skip them."""

    def __init__(self, node: Node) -> None:
        self._vocabulary = _vocabulary(node)
        self._dtype = node.outputs[0].dtype

    def __call__(self, x: dict[Any, Any]) -> Array:
        if x and isinstance(key := next(iter(x)), str) != isinstance(self._vocabulary[0], str):
            raise ValueError(f"expected keys like {self._vocabulary[0]!r}, got {key!r}")
        dtype = self._dtype or _value_type(x)
        absent = "" if dtype == DType.STRING else 0
        return np.array([list(map(x.get, self._vocabulary, repeat(absent)))], dtype.numpy)


def _vocabulary(node: Node) -> list[Any]:
    given = [words for name in ("int64_vocabulary", "string_vocabulary") if (words := node.attribute(name))]
    if len(given) != 1:
        raise ValueError("expected exactly one of int64_vocabulary and string_vocabulary")
    return list(given[0])


def _value_type(x: dict[Any, Any]) -> DType:
    """Returns the type of a map's values, where the model does not state it. Python floats are float32."""
    value = next(iter(x.values()), 0.0)
    if isinstance(value, str):
        return DType.STRING
    if isinstance(value, np.generic):
        return DType.of(value.dtype)
    return DType.INT64 if all(isinstance(v, int) for v in x.values()) and x else DType.FLOAT


@kernel("CastMap", DOMAIN)
def cast_map(
    x: dict[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    dtype = choose("cast_to", cast_to, _CAST_TYPES)
    keys = sorted(x)
    values = np.array(list(map(x.__getitem__, keys)), object)
    if _value_type(x) != DType.STRING:
        values = values.astype(np.float32)
        if dtype == DType.STRING:
            values = np.char.mod("%f", values)
    values = values.astype(dtype.numpy)
    if choose("map_form", map_form, {"DENSE": True, "SPARSE": False}):
        return values[None]
    if keys and not 0 <= keys[0] <= keys[-1] < max_map:
        raise ValueError(f"keys must be in [0, {max_map}), got {keys[0]} to {keys[-1]}")
    # "0.f" is what onnxruntime writes for an absent string.
    spread = np.full(checked_shape((1, max_map), 8), "0.f" if dtype == DType.STRING else 0, dtype.numpy)
    spread[0, keys] = values
    return spread


def _infer_cast_map(node: Node) -> Inferred:
    width = node.attribute("max_map") if node.attribute("map_form") == "SPARSE" else None
    return [(choose("cast_to", node.attribute("cast_to"), _CAST_TYPES), (1, width))]


SCHEMAS = [
    Schema("CastMap", DOMAIN, _infer_cast_map),
    Schema("DictVectorizer", DOMAIN, lambda node: [(DType.UNDEFINED, (1, len(_vocabulary(node))))]),
    Schema("ZipMap", DOMAIN, lambda node: [(DType.UNDEFINED, None)]),
]
