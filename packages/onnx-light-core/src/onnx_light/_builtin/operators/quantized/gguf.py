"""DequantizePacked: the block formats of GGUF files.

The IQ1, IQ2 and IQ3 formats are declined. They are look-ups in large trained codebooks, which `onnx` carries.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Decline, DType, Node, kernel

from .._records import (
    dtype_attribute,
    record,
)
from .._support import check_shape, numpy_dtype, one_of

_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
# Doubled, with the scales halved to match, so that the largest scale stays finite.
_FP4_LEVELS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)

# Below, `b` holds one block of bytes in each row.


def _half(b: Array, offset: int) -> Array:
    return b[:, offset : offset + 2].copy().view("<f2").astype(np.float32)


def _codes(b: Array, bits: int, run: int) -> Array:
    """Each run of bytes gives the lowest field of every byte, then the next field, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return (b.reshape(len(b), -1, 1, run) >> shifts & 2**bits - 1).reshape(len(b), -1).astype(np.int8)


def _trits(b: Array, count: int) -> Array:
    """A byte is a base-3 fraction of 256; this gives the first digit of every byte, then the second..."""
    fractions = b[:, None] * (3 ** np.arange(count, dtype=np.uint8))[:, None]
    return (fractions.astype(np.int16) * 3 >> 8).reshape(len(b), -1)


def _scaled(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    """Each scale and offset serves an equal share of the block."""
    y = codes.reshape(*scales.shape, -1) * scales[..., None]
    return y if offsets is None else y - offsets[..., None]


def _five_bits(b: Array) -> Array:
    return _codes(b[:, 4:], 4, 16) | _codes(b[:, :4], 1, 1) << 4


def _q2_k(b: Array) -> Array:
    return _scaled(
        _codes(b[:, 16:80], 2, 32), _half(b, 80) * (b[:, :16] & 15), _half(b, 82) * (b[:, :16] >> 4)
    )


def _q3_k(b: Array) -> Array:
    scales = (_codes(b[:, 96:104], 4, 8) | _codes(b[:, 104:108], 2, 4) << 4) - 32
    return _scaled((_codes(b[:, 32:96], 2, 32) | _codes(b[:, :32], 1, 32) << 2) - 4, _half(b, 108) * scales)


def _six_bit_scaled(b: Array, codes: Array) -> Array:
    """Q4_K and Q5_K keep eight scales and eight offsets of six bits in twelve bytes."""
    scales = np.hstack([b[:, 4:8] & 63, b[:, 12:16] & 15 | b[:, 4:8] >> 6 << 4])
    offsets = np.hstack([b[:, 8:12] & 63, b[:, 12:16] >> 4 | b[:, 8:12] >> 6 << 4])
    return _scaled(codes, _half(b, 0) * scales, _half(b, 2) * offsets)


def _q5_k(b: Array) -> Array:
    return _six_bit_scaled(b, _codes(b[:, 48:], 4, 32) | _codes(b[:, 16:48], 1, 32) << 4)


def _q6_k(b: Array) -> Array:
    codes = (_codes(b[:, :128], 4, 64) | _codes(b[:, 128:192], 2, 32) << 4) - 32
    return _scaled(codes, _half(b, 208) * b[:, 192:208].view(np.int8))


def _iq4_xs(b: Array) -> Array:
    scales = (_codes(b[:, 4:8], 4, 1) | _codes(b[:, 2:4], 2, 1) << 4) - 32
    return _scaled(_IQ4_LEVELS[_codes(b[:, 8:], 4, 16)], _half(b, 0) * scales)


def _tq1_0(b: Array) -> Array:
    return _half(b, 52) * (
        np.hstack([_trits(b[:, :32], 5), _trits(b[:, 32:48], 5), _trits(b[:, 48:52], 4)]) - 1
    )


def _mxfp4(b: Array) -> Array:
    return np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128) * _FP4_LEVELS[_codes(b[:, 1:], 4, 16)]


def _nvfp4(b: Array) -> Array:
    scales = (b[:, :4] & 127).view(numpy_dtype(DType.FLOAT8E4M3FN)).astype(np.float32)
    scales = np.where(b[:, :4] == 255, 480, np.nan_to_num(scales))
    return _scaled(_FP4_LEVELS[_codes(b[:, 4:], 4, 8)], scales / 2)


# The elements and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Array], Array]]] = {
    "gguf:q1_0": (128, 18, lambda b: _half(b, 0) * (2 * _codes(b[:, 2:], 1, 1) - 1)),
    "gguf:q2_0": (64, 18, lambda b: _half(b, 0) * (_codes(b[:, 2:], 2, 1) - 1)),
    "gguf:q4_0": (32, 18, lambda b: _half(b, 0) * (_codes(b[:, 2:], 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _half(b, 0) * _codes(b[:, 4:], 4, 16) + _half(b, 2)),
    "gguf:q5_0": (32, 22, lambda b: _half(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _half(b, 0) * _five_bits(b[:, 4:]) + _half(b, 2)),
    "gguf:q8_0": (32, 34, lambda b: _half(b, 0) * b[:, 2:].view(np.int8)),
    "gguf:q8_1": (32, 36, lambda b: _half(b, 0) * b[:, 4:].view(np.int8)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _six_bit_scaled(b, _codes(b[:, 16:], 4, 32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: b[:, :4].copy().view("<f4") * b[:, 4:260].view(np.int8)),
    "gguf:iq4_nl": (32, 18, lambda b: _half(b, 0) * _IQ4_LEVELS[_codes(b[:, 2:], 4, 16)]),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _half(b, 64) * (_codes(b[:, :64], 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@kernel("DequantizePacked")
class DequantizePacked:
    def __init__(self, node: Node) -> None:
        name = node.attributes.get("format", "")
        if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
            raise Decline(f"{name} needs a codebook")
        elements, self.bytes, self.decode = _FORMATS[one_of(name, _FORMATS, "format")]
        self.shape = node.attributes.get("shape", [])
        if not self.shape or min(self.shape) < 0 or self.shape[-1] % elements:
            raise ValueError(f"shape must end in a multiple of {elements}, got {self.shape}")
        self.blocks = math.prod(self.shape) // elements
        self.dtype = numpy_dtype(node.attributes.get("output_dtype", 1))

    def __call__(self, x: Array) -> Array:
        check_shape(x, "x", (self.blocks * self.bytes,))
        y = self.decode(x.reshape(self.blocks, self.bytes)) if self.blocks else x
        return y.reshape(self.shape).astype(self.dtype, copy=False)


record(
    "DequantizePacked",
    lambda node: node.attributes["shape"],
    dtype=dtype_attribute("output_dtype", DType.FLOAT),
)
