"""Arrays as other programs read them."""

from __future__ import annotations

import numpy as np

from .._base.dtypes import Array


def in_numpys_own_type(array: Array) -> Array:
    """Widens the types of `ml_dtypes`, which other programs do not read, to float32 or int8."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
