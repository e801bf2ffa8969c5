"""The geometry of a window that slides over an image, for convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ._support import one_of

Slices = tuple[slice, ...]
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")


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
        """Each tap that meets the image, with the windows in which it does and the pixels it reads."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.before
            first = max(0, -(offset // self.stride))
            stop = min(self.windows, (self.pixels - 1 - offset) // self.stride + 1)
            if first < stop:
                pixels = slice(first * self.stride + offset, stop * self.stride + offset, self.stride)
                yield tap, slice(first, stop), pixels

    def part(self, windows: slice) -> Slide:
        before = self.before - windows.start * self.stride
        return self._replace(windows=windows.stop - windows.start, before=before)


def taps(axes: Sequence[Slide]) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
    """`Slide.taps` over all axes."""
    for combination in itertools.product(*(axis.taps() for axis in axes)):
        tap, windows, pixels = zip(*combination, strict=True)
        yield tap, windows, pixels


def per_axis(values: Sequence[int] | None, name: str, count: int, least: int) -> list[int]:
    """An attribute with `count` entries, whose default is also the least value allowed."""
    if not values:
        return [least] * count
    if len(values) != count or not all(least <= value < 2**31 for value in values):
        raise ValueError(f"{name} must be {count} numbers in [{least}, 2**31), got {list(values)}")
    return list(values)


def split_padding(amount: int, auto_pad: str) -> tuple[int, int]:
    half = amount // 2
    return (half, amount - half) if auto_pad == "SAME_UPPER" else (amount - half, half)


def slide(
    image: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    rank = len(image)
    one_of(auto_pad, AUTO_PADS, "auto_pad")
    if not rank or len(kernel_shape) != rank:
        raise ValueError(f"a kernel of shape {tuple(kernel_shape)} does not suit an image of {tuple(image)}")
    kernel_shape = per_axis(kernel_shape, "the kernel's shape", rank, 1)
    strides, dilations = per_axis(strides, "strides", rank, 1), per_axis(dilations, "dilations", rank, 1)
    pads = per_axis(None if auto_pad == "VALID" else pads, "pads", 2 * rank, 0)
    axes = []
    for i, (pixels, stride) in enumerate(zip(image, strides, strict=True)):
        span = (kernel_shape[i] - 1) * dilations[i] + 1
        if auto_pad.startswith("SAME"):
            windows = -(-pixels // stride)
            before, after = split_padding(max(0, (windows - 1) * stride + span - pixels), auto_pad)
        else:
            before, after = pads[i], pads[i + rank]
            room = pixels + before + after - span
            windows = (-(-room // stride) if ceil_mode else room // stride) + 1
            if ceil_mode and (windows - 1) * stride >= pixels + before:
                windows -= 1  # it would start in the padding
            if windows < 0:
                raise ValueError(f"a window of {span} is larger than the padded axis of {room + span}")
        axes.append(Slide(pixels, windows, kernel_shape[i], stride, dilations[i], before, after))
    return axes
