"""Rotary position embeddings, which differ from ONNX's only in how their arguments are given."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Node, Schema, Value, kernel

from .._support import check_rank, check_shape, one_of, positive
from .._translation import Op, checked_rows, indices, numbers_like
from ..layers.attention import rotary_embedding as standard_rotary_embedding
from .common import DOMAIN, like_input, schema_of

_STANDARD_OPSET = 23
_STREAMS = 3  # A multimodal position has a time, a height and a width.
_MOST_PAIRS = 1 << 16  # No head is nearly this large.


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


def _unsupported(node: Node) -> str | None:
    if node.attribute("is_packed_batching"):
        return "is_packed_batching is not supported; build the model without paged attention"
    if node.op_type == "RotaryEmbedding" and node.attribute("scale") != 1:
        return f"scale must be 1, got {node.attribute('scale')}; multiply the caches by it instead"
    return None


def _stream_of_each_pair(sections: list[int], layout: int) -> Array:
    """In layout 0 the streams have a run of pairs each. In layout 1 they take turns while they last."""
    if len(sections) != _STREAMS or min(sections) < 0 or not 0 < sum(sections) <= _MOST_PAIRS:
        raise ValueError(f"mrope_section must divide the pairs of a head in three, got {sections}")
    if one_of(layout, (0, 1), "mrope_layout") == 0:
        return np.repeat(np.arange(_STREAMS), sections)
    turns, streams = np.divmod(np.arange(sum(sections)), _STREAMS)
    return np.where(turns < np.array(sections)[streams], streams, 0)


def _multimodal(node: Node, op: Op) -> list[Value]:
    """Each pair of features is turned by the position in one of three streams."""
    x, positions = node.input(0), node.input(1)
    streams = _stream_of_each_pair(list(node.attribute("mrope_section")), node.attribute("mrope_layout"))
    turned, heads = 2 * len(streams), node.attribute("num_heads")
    if node.attribute("rotary_embedding_dim") not in (0, turned):
        raise ValueError(f"mrope_section turns {turned} features, which differs from rotary_embedding_dim")
    if not heads and x.rank != 4:
        raise ValueError("it needs the attribute 'num_heads'")

    def by_token(cache: Value) -> Value:
        rows = op("Gather", cache, checked_rows(op, positions))
        rows = op("Slice", rows, indices(0), indices(len(streams)), indices(-1))
        time, height, width = (op("Gather", rows, np.int64(stream)) for stream in range(_STREAMS))
        mixed = op("Where", streams == 0, time, op("Where", streams == 1, height, width))
        scale = node.attribute("scale")
        return mixed if scale == 1 else op("Mul", mixed, numbers_like(op, scale, mixed))

    y = op(
        "RotaryEmbedding",
        *(x, by_token(node.input(2)), by_token(node.input(3))),
        opset=_STANDARD_OPSET,
        interleaved=node.attribute("interleaved"),
        num_heads=heads or None,
        rotary_embedding_dim=turned,
    )
    return [y]


_PLAIN = schema_of(rotary_embedding, like_input, unsupported=_unsupported)
SCHEMAS = [
    _PLAIN,
    Schema(
        "MRotaryEmbedding",
        DOMAIN,
        like_input,
        _multimodal,
        attributes={**(_PLAIN.attributes or {}), "mrope_layout": 0, "mrope_section": ()},
        attribute_kinds={"mrope_section": "INTS"},
        unsupported=_unsupported,
    ),
]
