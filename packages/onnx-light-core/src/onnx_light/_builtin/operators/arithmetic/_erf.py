"""The error function, which NumPy lacks: Taylor polynomials around a grid of exactly known points.

The error is below 3 units in the last place, in float32 and in float64.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from onnx_light import Array

from .._support import Dtype

_POINTS_PER_UNIT = 256
_LIMIT = 6  # erf(6) rounds to 1 in float64


@functools.cache
def _coefficients(dtype: Dtype) -> Array:
    """Row n holds the nth derivative over n!, at each grid point."""
    x = np.arange(_LIMIT * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    rows = [np.array([math.erf(point) for point in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    # The recurrence follows from y'' = -2xy'.
    for n in range(2, 4 if dtype == np.float32 else 7):
        rows.append(-2 * (x * (n - 1) * rows[-1] + (n - 2) * rows[-2]) / (n * (n - 1)))
    return np.array(rows, dtype)


def erf(x: Array) -> Array:
    """`x` is float32 or float64."""
    rows = _coefficients(x.dtype)
    size = np.minimum(np.abs(x), _LIMIT)
    nearest = np.rint(size * _POINTS_PER_UNIT)
    offset = size - nearest / _POINTS_PER_UNIT
    index = np.fmax(nearest, 0).astype(np.intp)  # NaN takes any row, and survives in the offset
    y = rows[-1].take(index)
    for row in rows[-2::-1]:
        y *= offset
        y += row.take(index)
    return np.copysign(y, x)
