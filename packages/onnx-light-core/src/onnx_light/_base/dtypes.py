"""ONNX's element types and their NumPy forms."""

from __future__ import annotations

import enum
import functools
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._native import set_dtypes

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
"""A NumPy array of any shape and element type."""


class DType(enum.IntEnum):
    """An element type, with ONNX's name and number. UNDEFINED is unknown, or not a tensor."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28

    @property
    def numpy(self) -> np.dtype[Any]:
        """Strings are object arrays, and types narrower than a byte take one byte an element."""
        if not self:
            raise ValueError("the element type is undefined")
        return _PLAIN[self] if self in _PLAIN else numpy_dtypes()[self]

    @classmethod
    def of(cls, dtype: DTypeLike) -> DType:
        """Returns the type of a NumPy dtype, or UNDEFINED if ONNX has none for it."""
        found = np.dtype(dtype)
        if code := _PLAIN_CODES.get(found):
            return code
        if found.kind in "UST":
            return cls.STRING
        found = found if found.isnative else found.newbyteorder("=")
        return _PLAIN_CODES.get(found) or _codes().get(found, cls.UNDEFINED)


PACKED_BITS = {
    **dict.fromkeys([DType.UINT2, DType.INT2], 2),
    **dict.fromkeys([DType.UINT4, DType.INT4, DType.FLOAT4E2M1], 4),
    **dict.fromkeys([DType.FLOAT6E2M3, DType.FLOAT6E3M2], 6),
}
"""The width of the types that ONNX stores with several elements in a byte."""

_SPELLINGS = {
    DType.FLOAT: "float32",
    DType.DOUBLE: "float64",
    DType.STRING: "object_",
    DType.BOOL: "bool_",
    DType.FLOAT8E4M3FN: "float8_e4m3fn",
    DType.FLOAT8E4M3FNUZ: "float8_e4m3fnuz",
    DType.FLOAT8E5M2: "float8_e5m2",
    DType.FLOAT8E5M2FNUZ: "float8_e5m2fnuz",
    DType.FLOAT4E2M1: "float4_e2m1fn",
    DType.FLOAT8E8M0: "float8_e8m0fnu",
    DType.FLOAT6E2M3: "float6_e2m3fn",
    DType.FLOAT6E3M2: "float6_e3m2fn",
}
_PLAIN: dict[DType, np.dtype[Any]] = {
    code: np.dtype(getattr(np, _SPELLINGS.get(code, code.name.lower())))
    for code in DType
    if DType.UNDEFINED < code < DType.BFLOAT16
}
_PLAIN_CODES = {dtype: code for code, dtype in _PLAIN.items()}


@functools.cache
def numpy_dtypes() -> dict[DType, np.dtype[Any]]:
    """Returns the dtype of every type. It imports ml_dtypes late, since some releases take a second."""
    import ml_dtypes

    others = {
        code: np.dtype(getattr(ml_dtypes, _SPELLINGS.get(code, code.name.lower())))
        for code in DType
        if code >= DType.BFLOAT16
    }
    set_dtypes(others, numpy_dtypes)
    return _PLAIN | others


set_dtypes({code: dtype for code, dtype in _PLAIN.items() if code != DType.STRING}, numpy_dtypes)


@functools.cache
def _codes() -> dict[np.dtype[Any], DType]:
    return {dtype: code for code, dtype in numpy_dtypes().items()}


def to_dtype(value: Any) -> DType:
    """Makes a DType of a DType, ONNX's name or number, or anything that NumPy takes as a dtype."""
    if isinstance(value, int):
        return DType(value)
    if isinstance(value, str) and value.upper() in DType.__members__:
        return DType[value.upper()]
    if value is None or not (found := DType.of(value)):
        raise ValueError(f"{value!r} is not an ONNX element type")
    return found


def dense(array: Array) -> Array:
    """Returns the array in the only form that native code takes: row-major, aligned, in native byte order."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative and type(array) is np.ndarray:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def as_runtime_value(value: Any) -> Any:
    """Returns an array in the form that slots hold, and a sequence, a map or None as it is."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    return array.astype(str).astype(object) if array.dtype.kind in "UST" else dense(array)
