"""Conversions between element types."""

from __future__ import annotations

import math

import numpy as np

from onnx_light import Array, DType, Node, Trait, kernel

from ...._infer.elements import Elements
from .. import _cases as cases
from .._records import input_shape, record, same_elements
from .._support import Dtype, is_float, numpy_dtype, one_of, widen

# The largest finite values of the types that `saturate` applies to.
_FLOAT8_MAX = {"float8_e4m3fn": 448, "float8_e4m3fnuz": 240, "float8_e5m2": 57344, "float8_e5m2fnuz": 57344}


def bit_width(dtype: Dtype) -> int:
    """Returns the width in the file format. In memory, the narrow types take a byte each."""
    if dtype.itemsize > 1 or dtype.kind == "b":
        return 8 * dtype.itemsize
    return int(next(character for character in dtype.name if character.isdigit()))


def _is_numpy(dtype: Dtype) -> bool:
    return dtype.type.__module__ == "numpy"


def _parse(x: Array, to: Dtype) -> Array:
    def integer(text: str) -> int:
        try:
            return int(text) % 2**64
        except ValueError:
            return int(float(text)) % 2**64

    try:
        if is_float(to) or to.kind == "b":
            return x.astype(np.float64)
        return np.vectorize(integer, [np.uint64])(x)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"cannot read a string as {to}: {error}") from None


def _format(x: Array) -> Array:
    def real(value: float) -> str:
        return "NaN" if math.isnan(value) else f"{value:.8g}".replace("inf", "INF")

    return np.vectorize(real if is_float(x.dtype) else lambda value: str(int(value)), [object])(x)


def _to_float32_odd(x: Array) -> Array:
    """Rounds inexact values to an odd last bit, so that rounding again to fewer bits is still correct."""
    y = x.astype(np.float32)
    if x.dtype == np.float32:
        return y
    move = (y != x) & np.isfinite(y) & (y.view(np.uint32) & 1 == 0)
    return np.where(move, np.nextafter(y, np.where(x > y, np.inf, -np.inf).astype(np.float32)), y)


def _to_power_of_two(x: Array, to: Dtype, saturate: bool, round_mode: str) -> Array:
    one_of(round_mode, ("up", "down", "nearest"), "round_mode")
    size = np.abs(x.astype(np.float64))
    fraction, exponent = np.frexp(np.clip(size, 2.0**-127, 2.0**127))
    up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    valid = ~np.isnan(size) if saturate else (size >= 2.0**-127) & (size <= 2.0**127)
    # The byte is the power plus 127, where frexp's exponent is the power plus 1. The byte 255 is NaN.
    return np.where(valid, exponent + 126 + up, 255).astype(np.uint8).view(to)


def convert(x: Array, to: Dtype, saturate: bool = True, round_mode: str = "up", opset: int = 24) -> Array:
    x = np.asarray(x)
    if x.dtype == to:
        return x
    if x.dtype.kind == "O":
        x = _parse(x, to)
    elif not _is_numpy(x.dtype):
        x = widen(x) if is_float(x.dtype) else x.astype(np.int8)
    if to.kind == "O":
        return _format(x)
    if _is_numpy(to):
        return x.astype(to)
    if not is_float(to):
        if is_float(x.dtype):  # what is out of range is undefined
            return x.astype(to)
        return (x.astype(np.int64) & (2 ** bit_width(to) - 1)).astype(np.uint8).view(to)
    if to.name == "float8_e8m0fnu":
        return _to_power_of_two(x, to, saturate, round_mode)
    if saturate and to.name in _FLOAT8_MAX:
        limit = np.float32(_FLOAT8_MAX[to.name])
        clipped = np.clip(x, -limit, limit)
        # Before opset 24, infinity does not saturate in the types without a negative zero.
        x = np.where(np.isinf(x), x, clipped) if opset < 24 and to.name.endswith("uz") else clipped
    return _to_float32_odd(np.asarray(x)).astype(to)


@kernel("Cast", since=6)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up", node: Node) -> Array:
    return convert(x, numpy_dtype(to), bool(saturate), round_mode, node.opset)


def _target_type(node: Node) -> int:
    return int(node.attributes["to"])


def _cast_elements(node: Node) -> Elements:
    if node.outputs[0].dtype != DType.INT64:
        raise ValueError("only a cast to INT64 keeps every size")
    return same_elements(node)


record(
    "Cast",
    input_shape,
    dtype=_target_type,
    traits=Trait.ELEMENT_WISE,
    elements=_cast_elements,
    cases=cases.cast,
)


@kernel("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up", node: Node) -> Array:
    return convert(x, like.dtype, bool(saturate), round_mode, node.opset)


record("CastLike", input_shape)


@kernel("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = numpy_dtype(to)
    if "O" in (x.dtype.kind, dtype.kind) or bit_width(x.dtype) != bit_width(dtype):
        raise ValueError(f"expected numeric types of the same width, got {x.dtype} and {dtype}")
    return x.view(dtype)


record("BitCast", input_shape, dtype=_target_type, traits=Trait.ELEMENT_WISE)
