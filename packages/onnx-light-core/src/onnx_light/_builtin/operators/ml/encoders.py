"""Encoders of categories: look-ups in a table that the attributes hold."""

from __future__ import annotations

from itertools import pairwise, repeat

import numpy as np

from onnx_light import Array, DType, Node, Schema, Trait, kernel

from ...._native import OneHotStrings, StringTable
from .common import DOMAIN, Attributes, Inferred, input_type, vector, with_defaults

_LIST_TYPES = {"strings": object, "int64s": np.int64, "floats": np.float32, "tensor": None}
_DEFAULT_ATTRIBUTES = {"O": "default_string", "i": "default_int64", "f": "default_float"}  # by NumPy's kind


class _Index:
    """Finds the position of each value among the keys, or -1. NaN finds NaN."""

    def __init__(self, keys: Array, *, last_wins: bool) -> None:
        positions = np.arange(keys.size)
        self._dtype = keys.dtype
        if keys.dtype == object:
            order = slice(None, None, 1 if last_wins else -1)
            self.strings = dict(zip(keys[order].tolist(), positions[order].tolist(), strict=True))
        else:
            order = slice(None, None, -1 if last_wins else 1)
            self._keys, first = np.unique(keys[order], return_index=True)
            self._positions = positions[order][first]

    def __call__(self, x: Array) -> Array:
        if x.dtype.kind != self._dtype.kind:
            expected = "strings" if self._dtype.kind == "O" else self._dtype
            raise ValueError(f"the keys are {expected}, but the input is {DType.of(x.dtype).name}")
        if self._dtype.kind == "O":
            found = map(self.strings.get, x.ravel().tolist(), repeat(-1))
            return np.fromiter(found, np.intp, x.size).reshape(x.shape)
        if not self._keys.size:
            return np.full(x.shape, -1)
        nearest = np.minimum(np.searchsorted(self._keys, x), self._keys.size - 1)
        keys = self._keys[nearest]
        return np.where((keys == x) | (np.isnan(keys) & np.isnan(x)), self._positions[nearest], -1)


class _Table:
    def __init__(self, keys: Array, values: Array, attributes: Attributes, *, last_wins: bool) -> None:
        if keys.size != values.size:
            raise ValueError(f"expected as many values as keys, got {values.size} and {keys.size}")
        if "default_tensor" in attributes:
            default = vector(attributes, "default_tensor", values.dtype, 1)
        elif values.dtype.kind in _DEFAULT_ATTRIBUTES:
            default = np.array([attributes[_DEFAULT_ATTRIBUTES[values.dtype.kind]]]).astype(values.dtype)
        else:
            raise ValueError(f"the values must be strings, signed integers or floats, got {values.dtype}")
        self._index = _Index(keys, last_wins=last_wins)
        self._values = np.concatenate([values, default])  # position -1 is the default

    def for_strings(self) -> StringTable:
        """Returns a compiled kernel that does the same. The keys must be strings."""
        return StringTable(self._index.strings, self._values)

    def __call__(self, x: Array) -> Array:
        return self._values[self._index(x).ravel()].reshape(x.shape)


def _reads_strings(node: Node) -> bool:
    return input_type(node)[0] == DType.STRING


def _one_list(attributes: Attributes, prefix: str) -> Array:
    """Returns the one attribute that is set among `prefix`_strings, `prefix`_int64s and their like."""
    given = [suffix for suffix in _LIST_TYPES if f"{prefix}_{suffix}" in attributes]
    given = [suffix for suffix in given if len(attributes[f"{prefix}_{suffix}"])] or given[:1]
    if len(given) != 1:
        raise ValueError(f"expected exactly one {prefix}_* attribute, got {len(given)}")
    return vector(attributes, f"{prefix}_{given[0]}", _LIST_TYPES[given[0]])


class _TwoWay:
    """Maps strings to integers or integers to strings, whichever the input holds."""

    def __init__(self, strings: Array, integers: Array, node: Node) -> None:
        attributes = with_defaults(node)
        self._to_integers = _Table(strings, integers, attributes, last_wins=True)
        self._to_strings = _Table(integers, strings, attributes, last_wins=True)
        if _reads_strings(node):
            self.compiled = self._to_integers.for_strings()

    def __call__(self, x: Array) -> Array:
        return self._to_integers(x) if x.dtype == object else self._to_strings(x)


@kernel("CategoryMapper", DOMAIN)
class CategoryMapper(_TwoWay):
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        strings = vector(attributes, "cats_strings", object)
        super().__init__(strings, vector(attributes, "cats_int64s", np.int64), node)


@kernel("LabelEncoder", DOMAIN, until=1)
class ClassIndexEncoder(_TwoWay):
    def __init__(self, node: Node) -> None:
        strings = vector(node.attributes, "classes_strings", object)
        super().__init__(strings, np.arange(strings.size, dtype=np.int64), node)


@kernel("LabelEncoder", DOMAIN, since=2)
class LabelEncoder(_Table):
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        keys, values = _one_list(attributes, "keys"), _one_list(attributes, "values")
        # Only version 4 says which of two equal keys counts; before it, onnxruntime takes the first.
        super().__init__(keys, values, attributes, last_wins=node.opset >= 4)
        if keys.dtype == object and _reads_strings(node):
            self.compiled = self.for_strings()


@kernel("OneHotEncoder", DOMAIN)
class OneHotEncoder:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        categories = _one_list(attributes, "cats")
        self._index = _Index(categories, last_wins=True)
        self._width = categories.size
        self._allows_unknown = bool(attributes["zeros"])
        if categories.dtype == object and _reads_strings(node):
            self.compiled = OneHotStrings([self._index.strings], self._width, self._allows_unknown)

    def __call__(self, x: Array) -> Array:
        positions = self._index(x if x.dtype == object else x.astype(np.int64, copy=False))
        if not self._allows_unknown and (positions < 0).any():
            raise ValueError(f"unknown category {x[positions < 0].tolist()[0]!r}, and zeros is 0")
        y = np.zeros((*x.shape, self._width), np.float32)
        _mark(y, positions.ravel())
        return y


@kernel("OneHotColumns", "onnx_light", dtypes=[DType.STRING])
class OneHotColumns:
    """OneHotEncoders of strings, joined along the last axis. Each input has `counts` of the categories."""

    def __init__(self, node: Node) -> None:
        categories = node.attributes["categories"]
        counts = vector(node.attributes, "counts", np.int64, len(node.inputs))
        if (counts < 0).any() or counts.sum() != len(categories):
            raise ValueError(f"counts must divide {len(categories)} categories, got {counts.tolist()}")
        spans = pairwise([0, *np.cumsum(counts).tolist()])
        columns = [{categories[i]: i for i in range(*span)} for span in spans]
        self.compiled = OneHotStrings(columns, len(categories), allows_unknown=True)


def _mark(y: Array, positions: Array) -> None:
    """Sets one position in each row of the last axis, unless it is negative."""
    known = np.flatnonzero(positions >= 0)
    y.ravel()[known * y.shape[-1] + positions[known]] = 1


def _infer_two_way(node: Node) -> Inferred:
    dtype, shape = input_type(node)
    return [({DType.STRING: DType.INT64, DType.INT64: DType.STRING}.get(dtype, DType.UNDEFINED), shape)]


def _infer_label_encoder(node: Node) -> Inferred:
    if node.opset < 2:
        return _infer_two_way(node)
    return [(DType.of(_one_list(node.attributes, "values").dtype), input_type(node)[1])]


def _infer_one_hot(node: Node) -> Inferred:
    shape = input_type(node)[1]
    return [(DType.FLOAT, None if shape is None else (*shape, _one_list(node.attributes, "cats").size))]


def _infer_columns(node: Node) -> Inferred:
    shape = input_type(node)[1]
    return [(DType.FLOAT, None if shape is None else (*shape, len(node.attributes["categories"])))]


SCHEMAS = [
    Schema("CategoryMapper", DOMAIN, _infer_two_way, traits=Trait.ELEMENT_WISE),
    Schema("LabelEncoder", DOMAIN, _infer_label_encoder, traits=Trait.ELEMENT_WISE),
    Schema("OneHotColumns", "onnx_light", _infer_columns, attributes={"categories": None, "counts": None}),
    Schema("OneHotEncoder", DOMAIN, _infer_one_hot),
]
