"""How far one value is from another."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.dtypes import Array, DType

FLOAT_TOLERANCE = 1e-4
COARSE_TOLERANCE = 3e-2
TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_LIMITS = {DType.FLOAT16: 6e4, DType.BFLOAT16: 1e38, DType.FLOAT: 1e38, DType.DOUBLE: 1e307}
_MOST_FLIPS = 0.01  # the share of a quantized tensor that may be rounded to the neighbouring level


def is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


def _floats(got: Array, expected: Array) -> float:
    ours, theirs = _wide(got), _wide(expected)
    finite = np.isfinite(theirs)
    if not finite.all():
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return math.inf
        ours, theirs = ours[finite], theirs[finite]
    if not np.isfinite(ours).all():
        return math.inf
    sizes = np.abs(theirs)
    # An attention mask near the type's limit would hide any error in the other elements.
    limit = _LIMITS.get(DType.of(expected.dtype), math.inf)
    scale = sizes.max(initial=0, where=sizes < limit) or 1.0
    return float((np.abs(ours - theirs) / np.maximum(sizes, scale)).max(initial=0))


def _flat(maps: Iterable[dict[Any, Any]]) -> Array:
    return np.array([row[key] for row in maps for key in sorted(row)])


def difference(got: Any, expected: Any) -> float:
    """The largest error, as a share of the largest expected value.

    It is infinite if types, shapes, strings, keys, or the places of NaN and infinity differ.
    """
    if isinstance(got, dict) and isinstance(expected, dict):
        got, expected = [got], [expected]
    if isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
        if got and all(isinstance(row, dict) for row in (*got, *expected)):
            same = all(ours.keys() == theirs.keys() for ours, theirs in zip(got, expected, strict=True))
            return difference(_flat(got), _flat(expected)) if same else math.inf
        return max(map(difference, got, expected), default=0.0)
    if not (isinstance(got, np.ndarray) and isinstance(expected, np.ndarray)):
        return 0.0 if got is None and expected is None else math.inf
    if got.shape != expected.shape or DType.of(got.dtype) != DType.of(expected.dtype):
        return math.inf
    with np.errstate(all="ignore"):
        if is_float(expected):
            return _floats(got, expected)
        if np.array_equal(got, expected):
            return 0.0
        if DType.of(expected.dtype) == DType.STRING:
            return math.inf
        ours, theirs = _wide(got), _wide(expected)
        # At least 1 apart: doubles cannot tell the largest integers from their neighbours.
        return float(max(np.abs(ours - theirs).max(), 1) / max(np.abs(theirs).max(), 1))


def acceptable(got: Any, expected: Any, error: float, tolerance: float, quantized: bool) -> bool:
    """Integers must be equal, but for a few roundings to the next level where they are `quantized`."""
    if error in (0, math.inf):
        return error == 0
    if isinstance(expected, list) and not isinstance(expected[0], dict):
        pairs = zip(got, expected, strict=True)
        return all(acceptable(a, b, difference(a, b), tolerance, quantized) for a, b in pairs)
    if not isinstance(expected, np.ndarray) or is_float(expected):
        return error <= tolerance
    if not quantized or expected.dtype.itemsize > 2 or expected.dtype == bool:
        return False
    gaps = np.abs(_wide(got) - _wide(expected))
    return bool(gaps.max() <= 1 and gaps.sum() <= max(1, _MOST_FLIPS * gaps.size))


def has_nan(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(has_nan, value.values() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return is_float(value) and bool(np.isnan(value).any())
    return isinstance(value, float) and math.isnan(value)


def summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{'str' if value.dtype == object else value.dtype}{list(value.shape)}"
    return f"a sequence of {len(value)}" if isinstance(value, list) else type(value).__name__
