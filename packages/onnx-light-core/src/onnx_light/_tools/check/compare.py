"""Whether two results agree, and where they do not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.dtypes import Array, DType

# (rtol, atol). They allow for another order of summation and for approximations of a few last places.
_TOLERANCES = {
    DType.DOUBLE: (1e-6, 1e-7),  # attributes and the constants in formulas are float32
    DType.FLOAT: (1e-4, 1e-5),
    DType.FLOAT16: (5e-3, 5e-3),
    DType.BFLOAT16: (4e-2, 4e-2),
    DType.COMPLEX64: (1e-4, 1e-5),
    DType.COMPLEX128: (1e-6, 1e-7),
}


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol * scale + rtol * abs(expected)`. All other types are exact."""

    rtol: float | None = None
    atol: float | None = None
    terms: int | None = 1
    """The size of the largest input, by which sums are allowed for. With None, the scale is 1."""
    random: bool = False
    """Only types and shapes count."""

    def allowed(self, expected: Array, dtype: DType) -> Array:
        rtol, atol = _TOLERANCES[dtype]
        sizes, scale = np.abs(expected), 1.0
        if self.terms is not None:
            # Where terms cancel, the error goes with their size and not with that of the result.
            finite = np.sort(sizes[np.isfinite(sizes)], axis=None)
            scale = max(1.0, min(float(finite[finite.size // 2]), 1e3) if finite.size else 0.0)
            scale = max(scale, (self.terms / expected.size) ** 0.5)
        rtol = rtol if self.rtol is None else self.rtol
        if dtype == DType.BFLOAT16 and self.terms is None:
            rtol = max(rtol, 2**-6)  # as ONNX's own runner has it
        return (atol if self.atol is None else self.atol) * scale + rtol * sizes


def _wrong(actual: Array, expected: Array, tolerance: Tolerance) -> Array:
    dtype = DType.of(actual.dtype)
    if dtype == DType.STRING or actual.dtype.kind in "biu":
        return np.asarray(actual != expected)
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(wide), expected.astype(wide)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if dtype in _TOLERANCES and not same.all():
            same |= np.isfinite(expected) & (np.abs(actual - expected) <= tolerance.allowed(expected, dtype))
    return np.asarray(~same)


def difference(actual: Any, expected: Any, tolerance: Tolerance, place: str = "output") -> str | None:
    """The first difference in words, or None."""
    if isinstance(expected, list | tuple):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return f"{place}: expected {len(expected)} values"
        pairs = enumerate(zip(actual, expected, strict=True))
        return next(filter(None, (difference(*pair, tolerance, f"{place} {i}") for i, pair in pairs)), None)
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or actual.keys() != expected.keys():
            return f"{place}: expected a map with the keys {list(expected)}"
        actual, expected = (np.array([item[key] for key in expected]) for item in (actual, expected))
    if expected is None or not isinstance(actual, np.ndarray):
        wanted = "None" if expected is None else "a tensor"
        return None if actual is expected else f"{place}: got {type(actual).__name__}, expected {wanted}"
    expected = np.asarray(expected)
    if DType.of(actual.dtype) != DType.of(expected.dtype):
        return f"{place}: got {actual.dtype}, expected {expected.dtype}"
    if actual.shape != expected.shape:
        return f"{place}: got shape {list(actual.shape)}, expected {list(expected.shape)}"
    if tolerance.random or not (wrong := _wrong(actual, expected, tolerance)).any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{place}: {wrong.sum()} of {wrong.size} values differ, the first at {list(first)}: "
        f"got {actual[first]!s}, expected {expected[first]!s}"
    )
