"""The edge cases of the operators that normalize or sample images, or transform signals. See `_cases.py`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ._cases import Call, Maker


def group_norm(make: Maker) -> Iterator[Call]:
    for shape, groups in ((2, 6, 7), 2), ((1, 20, 3, 5), 4), ((2, 4, 41, 43), 1), ((1, 3, 2, 3, 4), 3):
        count = shape[1] if make.opset >= 21 else groups
        yield [make(*shape), make(count), make(count)], {"num_groups": groups}


def local_response(make: Maker) -> Iterator[Call]:
    for shape, size in itertools.product([(2, 7, 3, 5), (1, 2, 9, 19)], (1, 3, 5)):
        yield [make(*shape)], {"size": size, "alpha": 0.5, "beta": 0.625, "bias": 2.0}


def grid_sample(make: Maker) -> Iterator[Call]:
    if not make.floating:
        return
    prefix = "bi" if make.opset < 20 else ""
    settings = itertools.product(
        ("nearest", f"{prefix}linear", f"{prefix}cubic"), ("zeros", "border", "reflection"), (0, 1)
    )
    for mode, padding, align in settings:
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": align}
        yield [make(2, 9, 4, 5), make(2, 17, 19, 2) / 2], attributes
        if mode == "linear":
            yield [make(1, 3, 4, 1, 5), make(1, 2, 3, 4, 3)], attributes


def roi_align(make: Maker) -> Iterator[Call]:
    regions = np.array(
        [[0, 0, 21, 17], [3.5, 2.25, 9, 30], [-6, -4, 2, 2], [5, 5, 5.5, 5.5]], make.dtype.numpy
    )
    for ratio, channels in itertools.product((0, 2), (1, 17)):
        attributes = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
        yield [make(2, channels, 9, 11), regions, np.array([0, 1, 1, 0])], attributes


def dft(make: Maker) -> Iterator[Call]:
    for length, parts in itertools.product((1, 2, 7, 12, 400), (1, 2)):
        yield [make(19, length, parts)], {}
        yield [make(3, length, parts)], {"inverse": 1} if parts == 2 else {"onesided": 1}
    yield from (([make(2, 9, 1), np.array(length)], {}) for length in (6, 16))


def stft(make: Maker) -> Iterator[Call]:
    for length, hop in (16, 8), (15, 1), (400, 160):
        yield [make(2, 3 * length + 5, 1), np.array(hop), make(length), np.array(length)], {}
        yield [make(1, 2 * length, 2), np.array(hop), None, np.array(length)], {"onesided": 0}
