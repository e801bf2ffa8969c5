"""Rotary position embedding, which differs from ONNX's only in how its arguments are given."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, kernel

from .._support import check_rank, check_shape, positive
from ..layers.attention import rotary_embedding as standard_rotary_embedding
from .common import DOMAIN, like_input, refuse, schema_of


def rotate(x: Array, positions: Array, cos: Array, sin: Array, interleaved: int, heads: int = 0) -> Array:
    """Turns the first features of each head: a pair for each column of the caches."""
    check_rank(cos, "cos_cache", 2)
    check_shape(sin, "sin_cache", cos.shape)
    turned = positive(2 * cos.shape[1], "the width of the caches")
    return standard_rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=turned
    )


@kernel("RotaryEmbedding", DOMAIN)
def rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    refuse(is_packed_batching=is_packed_batching)
    if scale != 1:
        raise ValueError(f"scale must be 1, got {scale}; fold it into the caches")
    check_rank(x, "the input", 3, or_more=True)
    check_rank(cos_cache, "cos_cache", 2)
    check_shape(sin_cache, "sin_cache", cos_cache.shape)
    most = positive(2 * cos_cache.shape[1], "the width of the caches")
    if x.ndim == 3 and rotary_embedding_dim and not num_heads:
        raise ValueError("rotary_embedding_dim needs num_heads")
    heads = positive(num_heads or x.shape[2] // most, "num_heads") if x.ndim == 3 else 1
    pairs, odd = divmod(rotary_embedding_dim or x.shape[-1] // heads, 2)
    if odd or not 0 < 2 * pairs <= most:
        raise ValueError(f"caches of shape {cos_cache.shape} cannot turn {2 * pairs + odd} features")
    if position_ids.ndim < 2:  # only the position of the first token
        check_shape(position_ids.ravel(), "position_ids", (1,))
        position_ids = position_ids + np.arange(x.shape[-2])[None]
    return rotate(x, position_ids, cos_cache[:, :pairs], sin_cache[:, :pairs], interleaved, heads)


SCHEMAS = [schema_of(rotary_embedding, like_input)]
