"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_light import Array, Dim, DType, Node, kernel

from .. import _image_cases as image_cases
from .._records import (
    PartialShape,
    dtype_attribute,
    given_size,
    input_shape,
    known_integers,
    record,
    sizes_of,
    unknown_sizes,
)
from .._support import (
    axis_of,
    check_rank,
    check_shape,
    checked_shape,
    numpy_dtype,
    positive,
    scalar,
    widened,
)


def _signal(x: Array) -> Array:
    """Returns real or complex numbers in place of the last axis, which holds their one or two parts."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis of a signal must have length 1 or 2, got shape {x.shape}")
    if x.shape[-1] == 2:
        x = np.ascontiguousarray(x).view(f"c{2 * x.itemsize}")
    return x[..., 0]


def _transform(signal: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    checked_shape((*signal.shape[:axis], positive(length, "the length"), *signal.shape[axis + 1 :]), 16)
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    if onesided and np.iscomplexobj(signal):
        raise ValueError("a one-sided transform needs a real signal")
    if onesided:
        spectrum = np.fft.rfft(signal, length, axis)
    else:
        spectrum = (np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    return np.stack([spectrum.real, spectrum.imag], -1)


def _bins(length: Dim | None, onesided: int) -> Dim | None:
    """Returns how many frequencies the transform of so many samples has."""
    if not onesided:
        return length
    return length // 2 + 1 if isinstance(length, int) else None


def _default_axis(node: Node) -> int:
    return 1 if node.opset < 20 else -2


@kernel("DFT")
@widened
def dft(
    x: Array,
    length: Array | None = None,
    axis: Array | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: Node,
) -> Array:
    signal = _signal(x)
    dim = axis_of(_default_axis(node) if axis is None else scalar(axis, "axis"), x.ndim)
    if dim == signal.ndim:
        raise ValueError("axis must not be the last one, which holds the parts of a complex number")
    default = 2 * (x.shape[dim] - 1) if inverse and onesided else x.shape[dim]
    return _transform(
        signal, default if length is None else scalar(length, "dft_length"), dim, inverse, onesided
    )


def _dft_shape(node: Node) -> PartialShape:
    shape: list[Dim | None] = list(input_shape(node))
    onesided = node.attribute("onesided")
    to_real = onesided and node.attribute("inverse")
    shape[-1] = 1 if to_real else 2
    axis = node.attributes.get("axis", _default_axis(node))
    if given := node.optional(2):
        if given.constant is None:
            return [*unknown_sizes(node)[:-1], shape[-1]]
        (axis,) = known_integers(given)
    size = input_shape(node)[axis]
    if to_real:
        shape[axis] = given_size(node, 1) if node.optional(1) else 2 * (size - 1)
    else:
        shape[axis] = _bins(given_size(node, 1) if node.optional(1) else size, onesided)
    return shape


record("DFT", _dft_shape, cases=image_cases.dft)


@kernel("STFT")
@widened
def stft(
    x: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int = 1
) -> Array:
    signal = _signal(x[..., None] if x.ndim == 2 else x)  # exporters leave out the axis of a real signal
    check_rank(signal, "the signal, without its last axis,", 2)
    default = signal.shape[1] if window is None else window.size
    size = default if length is None else scalar(length, "frame_length")
    check_shape(window, "window", (size,))
    if not 0 < size <= signal.shape[1]:
        raise ValueError(f"frame_length must lie in [1, {signal.shape[1]}], got {size}")
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, 1)
    frames = frames[:, :: positive(scalar(step, "frame_step"), "frame_step")]
    checked_shape(frames.shape, 16)
    return _transform(frames if window is None else frames * window, size, 2, 0, onesided)


def _stft_shape(node: Node) -> PartialShape:
    batch, samples = (node.input(0).shape or (None, None))[:2]
    step, size = given_size(node, 1), samples
    if node.optional(3):
        size = given_size(node, 3)
    elif node.optional(2):
        (size,) = sizes_of(node, 2, 1)
    frames = None
    if isinstance(samples, int) and isinstance(size, int) and isinstance(step, int):
        frames = (samples - size) // step + 1
    return [batch, frames, _bins(size, node.attribute("onesided")), 2]


record("STFT", _stft_shape, cases=image_cases.stft)


def _cosine_window(size: Array, coefficients: Sequence[float], periodic: int, dtype: int) -> Array:
    (length,) = checked_shape([scalar(size, "size")], 32)
    angle = 2 * math.pi * np.arange(length) / (length if periodic else length - 1)
    return np.sum([c * np.cos(n * angle) for n, c in enumerate(coefficients)], 0).astype(numpy_dtype(dtype))


@kernel("HannWindow")
def hann_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, (0.5, -0.5), periodic, output_datatype)


@kernel("HammingWindow", until=28)
def exact_hamming_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, (25 / 46, -21 / 46), periodic, output_datatype)


@kernel("HammingWindow", since=29)
def hamming_window(
    size: Array, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1
) -> Array:
    return _cosine_window(size, (alpha, -beta), periodic, output_datatype)


@kernel("BlackmanWindow")
def blackman_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, (0.42, -0.5, 0.08), periodic, output_datatype)


_output_datatype = dtype_attribute("output_datatype", DType.FLOAT)
record(
    ["HannWindow", "HammingWindow", "BlackmanWindow"],
    lambda node: [given_size(node, 0)],
    dtype=_output_datatype,
)


@kernel("MelWeightMatrix")
def mel_weight_matrix(
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    lower: Array,
    upper: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    length = positive(scalar(dft_length, "dft_length"), "dft_length")
    bins, count = checked_shape((length // 2 + 1, scalar(bands, "num_mel_bins")), 32)
    hertz = np.array([scalar(lower, "lower_edge_hertz"), scalar(upper, "upper_edge_hertz")])
    rate = positive(scalar(sample_rate, "sample_rate"), "sample_rate")
    if not 0 <= hertz[0] <= hertz[1] < bins * rate / (length + 1):
        raise ValueError(f"the edges must rise and stay within half the sample rate {rate}, got {hertz}")
    # This is the mel scale of the HTK toolkit, which ONNX prescribes.
    low, high = 2595 * np.log10(1 + hertz / 700)
    mels = low + np.arange(count + 2) * (high - low) / (count + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, peak, right, row = edges[:-2], edges[1:-1], edges[2:], np.arange(bins)[:, None]
    slopes = np.where(row < peak, (row - left) / (peak - left), (right - row) / (right - peak))
    return np.where(row == peak, 1, np.maximum(slopes, 0)).astype(numpy_dtype(output_datatype))


record(
    "MelWeightMatrix",
    lambda node: [_bins(given_size(node, 1), onesided=1), given_size(node, 0)],
    dtype=_output_datatype,
)
