"""DLPack capsules, for the cases that NumPy does not cover."""

from __future__ import annotations

import ctypes
from typing import Any

from .._base.dtypes import Array, DType

CPU_DEVICE = (1, 0)  # These are DLPack's device type and index.
_TYPE_CODES = {
    DType.BFLOAT16: 4,
    DType.FLOAT8E4M3FN: 10,
    DType.FLOAT8E4M3FNUZ: 11,
    DType.FLOAT8E5M2: 12,
    DType.FLOAT8E5M2FNUZ: 13,
    DType.FLOAT8E8M0: 14,
}


class _TensorHead(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_capsule_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_TensorHead), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(array: Array, **options: Any) -> Any:
    """Returns a capsule. A type that NumPy cannot export leaves as integers, with its own type code."""
    code = _TYPE_CODES.get(DType.of(array.dtype))
    if code is None:
        return array.__dlpack__(**options)
    integers = array.view(f"u{array.itemsize}")
    capsule = (integers.copy() if options.get("copy") else integers).__dlpack__()
    _capsule_contents(capsule, b"dltensor").contents.type_code = code
    return capsule


class Capsule:
    """Lets `numpy.from_dlpack` take a bare capsule."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU_DEVICE
