"""Operators as the specification's formulas have them, in float64."""

import math

import numpy as np

F, INF, NAN = np.float32, np.inf, np.nan
exact_erf = np.vectorize(math.erf, [np.float64])


def softmax(x, axis=-1):
    e = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def standardized(x):
    x = x.astype(np.float64)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def windows(x, kernel, pads, fill, strides=(1, 1), dilations=(1, 1)):
    """(N, C, rows, columns, *kernel), with `pads` as ((top, bottom), (left, right))."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *pads], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]


def convolved(patches, w, groups=1):
    pairs = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", *pair) for pair in pairs], 1)
