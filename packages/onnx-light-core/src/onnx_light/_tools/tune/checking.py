"""Whether tuned values leave a result as it was, but for the order of summation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..._base.dtypes import Array
from ..comparer import ByRow, is_float

_LAST_PLACES = 256  # A kernel's result may be off by this many times its type's epsilon.
_MOST_SHARE = 1e-2


@dataclass(frozen=True)
class Rounding:
    """A tolerance by row that goes with the type's precision, times `slack`."""

    slack: float = 1

    def wrong(self, got: Array, expected: Array) -> Array:
        if not is_float(expected):
            return ByRow(0).wrong(got, expected)
        dtype = expected.dtype
        if dtype == np.float64 and np.array_equal(expected.astype(np.float32), expected):
            dtype = np.dtype(np.float32)  # A map holds Python floats, which were computed as float32.
        epsilon = float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
        share = max(2 * epsilon, min(self.slack * _LAST_PLACES * epsilon, _MOST_SHARE))
        return ByRow(share).wrong(got, expected)


def overwrite(outputs: list[Any]) -> None:
    """Their buffers go back to a pool, where a kernel that skips elements would find the right ones."""
    for array in outputs:
        if isinstance(array, np.ndarray) and array.flags.writeable and array.dtype != object:
            array.reshape(-1).view(np.uint8)[:] = 0xFF
