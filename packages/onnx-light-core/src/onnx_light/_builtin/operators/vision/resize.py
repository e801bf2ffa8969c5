"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_light import Array, Dim, Node, kernel

from ...._contract.schema import CANNOT_TELL
from .._records import (
    PartialShape,
    given_sizes,
    input_shape,
    record,
)
from .._support import (
    along,
    as_float,
    axes_of,
    blocks,
    checked_shape,
    ints,
    is_float,
    one_of,
    total,
)

# A scale such as 0.3 is inexact in float32, so a position this near the middle of two pixels is a tie.
_TIE = np.float64(1e-6)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


def cubic_weight(distance: Array, a: float) -> Array:
    """This is Keys' cubic convolution filter, with the coefficient `a`."""
    d = np.abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) ** 2
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _sources(
    transform: str, old: int, new: int, target: float, start: float, end: float, dtype: type
) -> Array:
    """Returns where each of the `new` outputs lies in the input. `target` is `new` before it was rounded."""
    i = np.arange(new)
    if transform == "tf_crop_and_resize":
        offsets = i * (end - start) / (new - 1) if new > 1 else i + (end - start) / 2
        return (start + offsets) * (old - 1)
    if transform == "align_corners":
        return i * (old - 1) / (new - 1) if new > 1 else np.zeros(new)
    if transform == "asymmetric":
        return (i * old / target).astype(dtype)
    if transform == "pytorch_half_pixel" and new == 1:
        return np.zeros(new)
    # Dividing last keeps a position that lies exactly between two pixels exact.
    centres: Array = ((i + 0.5) * old / target).astype(dtype)
    if transform == "half_pixel_symmetric":
        centres += old / 2 * (1 - new / target)
    return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5


def _interpolate(
    x: Array, axis: int, sources: Array, cubic: float | None, stretch: float, exclude_outside: int
) -> Array:
    """`cubic` is the cubic filter's coefficient, or None for a linear one. `stretch` widens the filter."""
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    checked_shape((len(sources), 2 * reach), 8)
    pixels = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    distance = (pixels - sources) / stretch
    weights = np.maximum(1 - np.abs(distance), 0) if cubic is None else cubic_weight(distance, cubic)
    if exclude_outside:
        weights *= (pixels >= 0) & (pixels < x.shape[axis])
    weights = (weights / weights.sum(0)).astype(x.dtype)
    # A tap without weight reads the heaviest tap's pixel, so that it brings in no NaN from another.
    pixels = np.where(weights == 0, np.take_along_axis(pixels, weights.argmax(0)[None], 0), pixels)
    index = np.clip(pixels, 0, x.shape[axis] - 1).astype(np.intp)
    y = np.zeros((*x.shape[:axis], len(sources), *x.shape[axis + 1 :]), x.dtype)
    for taps in blocks(len(index), y.size):
        terms = x.take(index[taps], axis)
        factors = weights[taps].reshape(*index[taps].shape, *[1] * (x.ndim - axis - 1))
        terms *= factors
        if not factors.all():
            np.copyto(terms, 0, where=factors == 0)
        y += total(terms, axis).squeeze(axis)
    return y


def _whole_length(target: float) -> int:
    """Rounds to float32 first, where that loses no whole pixel, and then down. So 10 * 0.7 is 7."""
    return math.floor(np.float32(target) if target < 2**24 else target)


def _targets(
    old: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[int], list[float]]:
    """Returns the new length of each axis, rounded and unrounded."""
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != 1 or given[0].size != len(old):
        raise ValueError(f"expected either scales or sizes, with {len(old)} entries")
    if given[0] is scales:
        factors = given[0].ravel().astype(np.float32)
        if not (np.isfinite(factors) & (factors > 0) & (factors < 2**31)).all():
            raise ValueError(f"scales must lie in (0, 2**31), got {factors}")
        exact = [dim * float(factor) for dim, factor in zip(old, factors, strict=True)]
        return [_whole_length(target) for target in exact], exact
    new = ints(given[0])
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy") == "stretch":
        return new, list(map(float, new))
    if 0 in old:
        raise ValueError("an empty tensor has no aspect ratio to keep")
    ratio = (min if policy == "not_larger" else max)(n / o for n, o in zip(new, old, strict=True))
    return [math.floor(dim * ratio + 0.5) for dim in old], [dim * ratio for dim in old]


@kernel("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    one_of(mode, ("nearest", "linear", "cubic"), "mode")
    rounding = _ROUNDINGS[one_of(nearest_mode, _ROUNDINGS, "nearest_mode")]
    transform = one_of(coordinate_transformation_mode, _TRANSFORMS, "coordinate_transformation_mode")
    chosen = axes_of(axes or range(x.ndim), x.ndim)
    lengths, targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    new_lengths = dict(zip(chosen, lengths, strict=True))
    shape = checked_shape([new_lengths.get(axis, size) for axis, size in enumerate(x.shape)], 8)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    if not x.size:
        raise ValueError(f"cannot resize an empty tensor of shape {x.shape} to {shape}")
    crop = transform == "tf_crop_and_resize"
    region = [0.0] * len(chosen) + [1.0] * len(chosen)
    if crop and roi is not None and roi.size:
        if roi.size != len(region) or not np.isfinite(roi).all():
            raise ValueError(f"roi must hold {len(region)} finite numbers, got {roi}")
        region = as_float(roi).ravel().tolist()

    y = x if mode == "nearest" else as_float(x)
    outside = []
    # Axes that shrink go first, so that no intermediate result is larger than both input and output.
    for i, axis in sorted(enumerate(chosen), key=lambda item: shape[item[1]] / x.shape[item[1]]):
        old, start, end = x.shape[axis], region[i], region[i + len(chosen)]
        if (lengths[i], targets[i], start, end) == (old, old, 0, 1):
            continue
        # In float64, 3 / float32(0.6) falls just short of pixel 5, and would be rounded down to 4.
        precision = np.float32 if mode == "nearest" and old < 2**22 else np.float64
        sources = _sources(transform, old, lengths[i], targets[i], start, end, precision)
        if crop:
            outside.append(along((sources < 0) | (sources > old - 1), axis, x.ndim))
        if mode == "nearest":
            y = y.take(np.clip(rounding(sources), 0, old - 1).astype(np.intp), axis)
        else:
            stretch = max(old / targets[i], 1) if antialias else 1
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, axis, sources, cubic, stretch, exclude_outside)
    if y.dtype != x.dtype and not is_float(x.dtype):
        y = np.clip(np.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    y = y.astype(x.dtype, copy=False)
    for mask in outside:
        y = np.where(mask, np.array(extrapolation_value).astype(x.dtype), y)
    return y


@kernel("Upsample", since=7)
def upsample(x: Array, scales: Array | Sequence[float], *, mode: str = "nearest") -> Array:
    return resize(
        x,
        scales=np.asarray(scales),
        coordinate_transformation_mode="asymmetric",
        mode="linear" if mode == "bilinear" else mode,
        nearest_mode="floor",
    )


@kernel("Resize", until=10)
def resize_by_scales(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    if mode != "nearest":
        return upsample(x, scales, mode=mode)
    # Opset 10 takes the pixel before a position when it enlarges, and the one after it when it shrinks.
    shrunk = resize(
        x, None, np.minimum(scales, 1), coordinate_transformation_mode="asymmetric", nearest_mode="ceil"
    )
    return upsample(shrunk, np.maximum(scales, 1))


def _scaled_size(size: Dim, scale: float) -> Dim | None:
    if isinstance(size, int):
        # Where the rounding to float32 decides, a kernel of another library may give the other length.
        length = _whole_length(size * scale)
        return length if length == math.floor(size * scale) else None
    return size * int(scale) if scale >= 1 and scale.is_integer() else None


def _new_sizes(node: Node, old: list[Dim]) -> PartialShape:
    """Returns the sizes of the resized axes, or raises if they are not known."""
    sizes = node.optional(3)
    if sizes and sizes.shape == (len(old),):
        if node.attribute("keep_aspect_ratio_policy") not in (None, "stretch"):
            raise ValueError("the sizes are only bounds")
        return given_sizes(node, 3)
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise ValueError("runtimes disagree on whether the region is scaled too")
    scales = node.attributes.get("scales")
    if scales is None:
        scales = node.input(1 if node.op_type == "Upsample" or node.opset < 11 else 2).constant
    factors = np.array(scales, np.float32).tolist()
    return [_scaled_size(size, scale) for size, scale in zip(old, factors, strict=True)]


def _resize_shape(node: Node) -> PartialShape:
    old = input_shape(node)
    axes = axes_of(node.attribute("axes") or range(len(old)), len(old))
    try:
        new = dict(zip(axes, _new_sizes(node, [old[axis] for axis in axes]), strict=True))
    except CANNOT_TELL:
        new = dict.fromkeys(axes)
    return [new.get(axis, size) for axis, size in enumerate(old)]


record(["Resize", "Upsample"], _resize_shape)
