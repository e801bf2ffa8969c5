"""Operators that add to a tensor's edges or crop them."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import Array, Dim, Node, kernel

from ...._contract.schema import CANNOT_TELL
from .. import _cases as cases
from .._records import (
    PartialShape,
    given_sizes,
    input_shape,
    known_argument,
    known_integers,
    record,
    unknown_sizes,
)
from .._support import (
    Ints,
    axes_of,
    ceil_divide,
    checked_shape,
    ints,
    one_of,
    scalar,
    subscript,
)


def _pad(x: Array, widths: list[tuple[int, int]], mode: str, value: Any) -> Array:
    """Negative widths crop, and do so before anything is added."""
    pairs = list(zip(x.shape, widths, strict=True))
    shape = checked_shape((dim + before + after for dim, (before, after) in pairs), x.itemsize)
    kept = [slice(max(-before, 0), max(dim + min(after, 0), 0)) for dim, (before, after) in pairs]
    x = x[subscript(*kept, ...)]
    if x.shape == shape:
        return x
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        if not x.size and 0 not in shape:
            raise ValueError(f"cannot pad an empty tensor in mode {mode!r}")
        return np.pad(x, widths, mode) if x.size else np.empty(shape, x.dtype)  # type: ignore[call-overload]
    if value is None:
        value = "" if x.dtype.kind == "O" else 0
    y = np.full(shape, value, x.dtype)
    if x.size:
        y[tuple(slice(before, before + dim) for dim, (before, _) in zip(x.shape, widths, strict=True))] = x
    return y


def _widths(pads: list[int], axes: Ints | None, rank: int) -> list[tuple[int, int]]:
    """Returns the padding before and after each axis."""
    chosen = range(rank) if axes is None else axes_of(axes, rank)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"expected {2 * len(chosen)} pads, got {pads}")
    widths = [(0, 0)] * rank
    for i, axis in enumerate(chosen):
        widths[axis] = pads[i], pads[i + len(chosen)]
    return widths


@kernel("Pad", since=2)
def pad(
    x: Array,
    pads: Ints,
    value: Array | float | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Array:
    one_of(mode, ("constant", "reflect", "edge", "wrap"), "mode")
    widths = _widths(ints(pads), axes, x.ndim)
    fill = None if value is None or not np.size(value) else scalar(value, "constant_value")
    return _pad(x, widths, mode, fill)


def _pad_shape(node: Node) -> PartialShape:
    shape = input_shape(node)
    try:
        axes = known_integers(node.input(3)) if node.optional(3) else None
        widths = _widths(known_argument(node, "pads", 1), axes, len(shape))
    except CANNOT_TELL:
        return unknown_sizes(node)
    return [dim + (before + after) for dim, (before, after) in zip(shape, widths, strict=True)]


record("Pad", _pad_shape, cases=cases.pad)


@kernel("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: list[int] | None = None) -> Array:
    chosen = range(x.ndim) if axes is None else axes_of(axes, x.ndim)
    if shape.size != len(chosen):
        raise ValueError(f"expected {len(chosen)} dimensions, got {ints(shape)}")
    widths = [(0, 0)] * x.ndim
    for axis, dim in zip(chosen, ints(shape), strict=True):
        change = dim - x.shape[axis]
        before = change // 2 if change > 0 else ceil_divide(change, 2)
        widths[axis] = before, change - before
    return _pad(x, widths, "constant", None)


def _center_crop_pad_shape(node: Node) -> PartialShape:
    shape: list[Dim | None] = list(input_shape(node))
    for axis, size in zip(node.attributes.get("axes", range(len(shape))), given_sizes(node, 1), strict=True):
        shape[axis] = size
    return shape


record("CenterCropPad", _center_crop_pad_shape)
