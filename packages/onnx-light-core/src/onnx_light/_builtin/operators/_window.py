"""The geometry of a window that slides over an image, for convolution and pooling.

The NumPy kernels and the shape rules both take it from here, so they cannot disagree.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..._graph import Dim
from ..._graph.dims import never_negative
from ._support import ceil_divide, one_of

Slices = tuple[slice, ...]
Sizes = Sequence[Dim | None]
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
_ATTRIBUTES = ("strides", "dilations", "pads", "auto_pad", "ceil_mode", "output_padding", "output_shape")
# It stands in for a symbolic size, and is longer than any window.
_LONG_AXIS = 2**63


class Slide(NamedTuple):
    """One axis. Tap t of window w reads pixel `w * stride + t * dilation - before`, if there is one."""

    pixels: int
    windows: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Yields each tap that meets the image, with the windows in which it does and the pixels it reads."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.before
            first = max(0, ceil_divide(-offset, self.stride))
            stop = min(self.windows, (self.pixels - 1 - offset) // self.stride + 1)
            if first < stop:
                pixels = slice(first * self.stride + offset, stop * self.stride + offset, self.stride)
                yield tap, slice(first, stop), pixels

    def part(self, windows: slice) -> Slide:
        """Returns the axis that has only these windows."""
        before = self.before - windows.start * self.stride
        return self._replace(windows=windows.stop - windows.start, before=before)


def taps(axes: Sequence[Slide]) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
    """Yields what `Slide.taps` does, for all axes at once."""
    for combination in itertools.product(*(axis.taps() for axis in axes)):
        tap, windows, pixels = zip(*combination, strict=True)
        yield tap, windows, pixels


def per_axis(values: Sequence[int] | None, name: str, count: int, least: int) -> list[int]:
    """Checks an attribute with `count` entries, whose default is also the least value allowed."""
    if not values:
        return [least] * count
    if len(values) != count or not all(least <= value < 2**31 for value in values):
        raise ValueError(f"{name} must be {count} numbers in [{least}, 2**31), got {list(values)}")
    return list(values)


def _split_padding(amount: int, auto_pad: str) -> tuple[int, int]:
    """Returns the padding before and after an axis. A negative amount counts as 0."""
    smaller = max(amount, 0) // 2
    larger = max(amount, 0) - smaller
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)


def _checked_axes(
    image: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> Iterator[tuple[int, ...]]:
    """Returns the size, kernel, stride, dilation, and padding before and after, of each axis."""
    rank = len(image)
    one_of(auto_pad, _AUTO_PADS, "auto_pad")
    if not rank or len(kernel_shape) != rank:
        raise ValueError(f"a kernel of shape {tuple(kernel_shape)} does not suit an image of {tuple(image)}")
    pads = per_axis(None if auto_pad == "VALID" else pads, "pads", 2 * rank, 0)
    return zip(
        image,
        per_axis(kernel_shape, "the kernel's shape", rank, 1),
        per_axis(strides, "strides", rank, 1),
        per_axis(dilations, "dilations", rank, 1),
        pads[:rank],
        pads[rank:],
        strict=True,
    )


def slide(
    image: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    *,
    pooling: bool = False,
) -> list[Slide]:
    """Returns the axes of a convolution or a pooling.

    As in onnxruntime, a pooling keeps one window that overhangs the padded image by less than a stride.
    """
    axes = []
    for pixels, kernel, stride, dilation, before, after in _checked_axes(
        image, kernel_shape, strides, dilations, pads, auto_pad
    ):
        span = (kernel - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            windows = ceil_divide(pixels, stride)
            before, after = _split_padding((windows - 1) * stride + span - pixels, auto_pad)
        else:
            room = pixels + before + after - span
            round_up = ceil_mode or (pooling and room < 0)
            windows = (ceil_divide(room, stride) if round_up else room // stride) + 1
            if ceil_mode and (windows - 1) * stride >= pixels + before:
                windows -= 1  # The last window would start in the padding.
            if windows < 0:
                raise ValueError(f"a window of {span} is larger than the padded axis of {room + span}")
        axes.append(Slide(pixels, windows, kernel, stride, dilation, before, after))
    return axes


def slide_transposed(
    image: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> list[Slide]:
    """Returns the axes of a transposed convolution, whose input has an element for each window."""
    rank = len(image)
    extra = per_axis(output_padding, "output_padding", rank, 0)
    if output_shape:
        if len(output_shape) == rank + 2:  # Some exporters include the batch and channel axes.
            output_shape = output_shape[2:]
        output_shape = per_axis(output_shape, "output_shape", rank, 0)
    axes = []
    for i, (windows, kernel, stride, dilation, before, after) in enumerate(
        _checked_axes(image, kernel_shape, strides, dilations, pads, auto_pad)
    ):
        uncropped = (windows - 1) * stride + (kernel - 1) * dilation + 1 + extra[i]
        pixels = uncropped - before - after
        if output_shape or auto_pad.startswith("SAME"):
            pixels = output_shape[i] if output_shape else windows * stride
            before, after = _split_padding(uncropped - pixels, auto_pad)
        axes.append(Slide(pixels, windows, kernel, stride, dilation, before, after))
    return axes


def _extrapolated(size: Dim | None, result: int, slope: int | None) -> Dim | None:
    """Returns the result for the real size. `slope` is its growth with each pixel, if that is constant."""
    if isinstance(size, int):
        return result
    if size is None or slope is None:
        return None
    found = size * slope + (result - _LONG_AXIS * slope)
    return found if never_negative(found) else None


def _with_stand_ins(
    geometry: Callable[..., list[Slide]], image: Sizes, kernel: Sizes, attributes: Mapping[str, Any]
) -> list[Slide] | None:
    """Returns the axes with `_LONG_AXIS` for each symbolic size, or None if the kernel's is symbolic."""
    if not all(isinstance(size, int) for size in kernel):
        return None
    given = {name: attributes[name] for name in _ATTRIBUTES if name in attributes}
    return geometry([size if isinstance(size, int) else _LONG_AXIS for size in image], kernel, **given)


def window_counts(
    image: Sizes, kernel: Sizes, attributes: Mapping[str, Any], *, pooling: bool = False
) -> Sizes:
    """Returns the spatial sizes that a convolution or a pooling leaves, for its shape rule."""
    axes = _with_stand_ins(partial(slide, pooling=pooling), image, kernel, attributes)
    if axes is None:
        return [None] * len(image)
    return [
        _extrapolated(size, axis.windows, 1 if axis.stride == 1 else None)
        for size, axis in zip(image, axes, strict=True)
    ]


def transposed_sizes(image: Sizes, kernel: Sizes, attributes: Mapping[str, Any]) -> Sizes:
    """Returns the spatial sizes that a transposed convolution gives, for its shape rule."""
    axes = _with_stand_ins(slide_transposed, image, kernel, attributes)
    if axes is None:
        return [None] * len(image)
    if attributes.get("output_shape"):
        return [axis.pixels for axis in axes]
    return [_extrapolated(size, axis.pixels, axis.stride) for size, axis in zip(image, axes, strict=True)]
