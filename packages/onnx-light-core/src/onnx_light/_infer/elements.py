"""The contents of the short tensors that shape arithmetic works on."""

from __future__ import annotations

from typing import TypeAlias

from .._base.dtypes import DType
from .._graph import Dim, Value

Elements: TypeAlias = tuple[Dim | None, ...]

LONGEST = 64  # NumPy allows no higher rank, so a longer vector is no shape.
DTYPES = frozenset([DType.INT64, DType.BOOL])


def elements_of(value: Value) -> Elements:
    """Returns the elements of an integer scalar or vector, with None for each unknown one.

    It raises if even the length is unknown.
    """
    if value.elements is not None:
        return value.elements
    if value.shape is None or len(value.shape) > 1:
        raise ValueError("it is not known to be a scalar or a vector")
    length = value.shape[0] if value.shape else 1
    if not isinstance(length, int) or length > LONGEST:
        raise ValueError("it is not known to be short")
    if value.constant is not None and value.constant.dtype.kind in "iub":
        return tuple(int(item) for item in value.constant.flat)
    return (None,) * length
