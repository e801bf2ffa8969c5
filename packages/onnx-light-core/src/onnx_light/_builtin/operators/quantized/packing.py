"""Small codes packed into bytes or words, least significant first."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Dim, DType, Node, kernel

from .._records import (
    PartialShape,
    dtype_attribute,
    given_size,
    input_shape,
    record,
)
from .._support import (
    axis_of,
    ceil_divide,
    check_range,
    numpy_dtype,
    one_of,
    scalar,
)


def _layout(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, Array, int]:
    """Returns the radix, the place value of each code in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None:
        radix, group_size = 2 ** one_of(bits, range(1, 9), "bits"), 1
    elif bits is not None or radix is None or group_size is None:
        raise ValueError("expected either bits, or radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise ValueError(
            f"radix must lie in [2, 256] and radix ** group_size in int64, got {radix} ** {group_size}"
        )
    return radix, radix ** np.arange(group_size, dtype=np.int64), (radix**group_size - 1).bit_length()


def _runs(x: Array, length: int) -> Array:
    """Cuts the last axis into runs of `length`, and fills the last run with zeros."""
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % length)])
    return x.reshape(*x.shape[:-1], x.shape[-1] // length, length)


def _joined(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _to_bits(x: Array, width: int) -> Array:
    octets = np.ascontiguousarray(x, x.dtype.newbyteorder("<"))[..., None].view(np.uint8)
    return _joined(np.unpackbits(octets, -1, width, "little"))


def _from_bits(bits: Array, width: int) -> Array:
    octets = np.packbits(_runs(bits, width), -1, "little")
    return octets @ 256 ** np.arange(octets.shape[-1], dtype=np.int64)


@kernel("Pack")
def pack(
    x: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = DType.UINT8,
    radix: int | None = None,
) -> Array:
    radix, place_values, width = _layout(bits, radix, group_size)
    word = numpy_dtype(one_of(output_type, (DType.UINT8, DType.UINT32), "output_type"))
    check_range(x, "codes", 0, radix - 1)
    groups = _runs(np.moveaxis(x, axis_of(axis, x.ndim), -1), len(place_values)) @ place_values
    return np.moveaxis(_from_bits(_to_bits(groups, width), 8 * word.itemsize).astype(word), -1, axis)


def _pack_shape(node: Node) -> PartialShape:
    shape: list[Dim | None] = list(input_shape(node))
    axis = node.attribute("axis")
    codes, shape[axis] = shape[axis], None
    if isinstance(codes, int):
        _, place_values, width = _layout(
            node.attribute("bits"), node.attribute("radix"), node.attribute("group_size")
        )
        word_bits = 8 * numpy_dtype(node.attribute("output_type")).itemsize
        shape[axis] = ceil_divide(ceil_divide(codes, len(place_values)) * width, word_bits)
    return shape


record("Pack", _pack_shape, dtype=dtype_attribute("output_type", DType.UINT8))


@kernel("Unpack")
def unpack(
    x: Array,
    count: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Array:
    radix, place_values, width = _layout(bits, radix, group_size)
    x, length = np.moveaxis(x, axis_of(axis, x.ndim), -1), scalar(count, "count")
    used = ceil_divide(length, len(place_values)) * width
    if length < 0 or x.shape[-1] != ceil_divide(used, 8 * x.itemsize):
        raise ValueError(f"{x.shape[-1]} words of {x.dtype} do not hold exactly {length} codes")
    groups = _from_bits(_to_bits(x, 8 * x.itemsize)[..., :used], width)
    check_range(groups, "packed groups", 0, radix ** len(place_values) - 1)
    return np.moveaxis(
        _joined(groups[..., None] // place_values % radix)[..., :length].astype(np.uint8), -1, axis
    )


def _unpack_shape(node: Node) -> PartialShape:
    shape: list[Dim | None] = list(input_shape(node))
    shape[node.attribute("axis")] = given_size(node, 1)
    return shape


record("Unpack", _unpack_shape)
