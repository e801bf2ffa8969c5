"""What the attention operators share: splitting into heads, and the two products around the softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_light import Array

from .._support import blocks, matrix_product, positive, widen
from ..layers.attention import merge_heads, split_heads


def wide_heads(x: Array, heads: int, name: str) -> Array:
    """Turns (batch, length, heads * size) into (batch, heads, length, size), in at least float32."""
    return split_heads(widen(x), name, heads)


def attend(q: Array, k: Array, v: Array, scale: float, weigh: Callable[[Array, slice], Array]) -> Array:
    """Attends with (batch, heads, length, size) tensors; several query heads may share a key head.

    `weigh(scores, rows)` turns the scaled scores of some query rows into weights, and may overwrite them.
    Going by runs of rows bounds the memory that a long prompt takes. A scale of 0 means 1 / sqrt(size).
    """
    batch, heads, length, size = q.shape
    _, key_heads, keys, _ = k.shape
    if (len(k), k.shape[3]) != (batch, size) or v.shape[:3] != k.shape[:3] or heads % key_heads:
        raise ValueError(f"query {q.shape}, key {k.shape} and value {v.shape}, by heads, do not fit together")
    q = q * (scale or 1 / math.sqrt(positive(size, "the size of a head")))
    y = np.empty((batch, heads, length, v.shape[3]), q.dtype)
    for rows in blocks(length, batch * heads * keys):
        count = rows.stop - rows.start
        grouped = (batch, key_heads, heads // key_heads * count)
        scores = q[:, :, rows].reshape(*grouped, size) @ k.swapaxes(2, 3)
        weights = weigh(scores.reshape(batch, heads, count, keys), rows)
        mixed = matrix_product(weights.reshape(*grouped, keys), v)
        y[:, :, rows] = mixed.reshape(batch, heads, count, v.shape[3])
    return merge_heads(y)
