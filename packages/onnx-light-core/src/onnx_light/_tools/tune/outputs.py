"""Whether two runs computed the same thing, allowing for another order of summation."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ..._base.dtypes import Array, DType

_PIECE = 16384  # elements compared at once, which bounds the memory that a check takes


def _close(expected: Array, found: Array, slack: float) -> bool:
    """Errors count against the largest value nearby, since a sum may cancel to almost nothing."""
    epsilon = float(ml_dtypes.finfo(expected.dtype).eps)  # type: ignore[no-untyped-call]
    tolerance = max(2 * epsilon, min(slack * 256 * epsilon, 1e-2))
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    for start in range(0, expected.size, _PIECE):
        a, b = (array.reshape(-1)[start : start + _PIECE].astype(wide) for array in (expected, found))
        scale = float(np.abs(a[np.isfinite(a)]).max(initial=0))
        if not np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True):
            return False
    return True


def agree(expected: Any, found: Any, slack: float = 1) -> bool:
    """Floats may differ by rounding, times `slack`; everything else must be equal."""
    if isinstance(expected, list):
        alike = isinstance(found, list) and len(found) == len(expected)
        return alike and all(agree(a, b, slack) for a, b in zip(expected, found, strict=True))
    if isinstance(expected, dict):
        if not isinstance(found, dict) or list(found) != list(expected):
            return False
        expected, found = (np.array(list(entries.values())) for entries in (expected, found))
        if expected.dtype == found.dtype == np.float64:  # Python floats, which were computed as float32
            expected, found = expected.astype(np.float32), found.astype(np.float32)
    if not isinstance(expected, np.ndarray):
        return type(found) is type(expected) and bool(found == expected)
    if not isinstance(found, np.ndarray) or (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if np.array_equal(expected, found):
        return True
    inexact = any(word in DType.of(expected.dtype).name for word in ("FLOAT", "DOUBLE", "COMPLEX"))
    return inexact and _close(expected, found, slack)


def spoil(outputs: list[Any]) -> None:
    """Their buffers go back to a pool, where a kernel that skips elements would find the right ones."""
    for array in outputs:
        if isinstance(array, np.ndarray) and array.flags.writeable and array.dtype != object:
            array.reshape(-1).view(np.uint8)[:] = 0xFF
