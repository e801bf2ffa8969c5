"""SparseAttention: GroupQueryAttention in which each head sees only some blocks of the keys."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Node, Schema, Value, kernel

from .._records import quotient, times
from .._support import check_range, check_rank, check_shape, checked_shape, positive, scalar
from .._work import attention_work
from .common import DOMAIN, Inferred, dims_of, dtype_of
from .group_query_attention import GroupQueryAttention

_SHARED_ATTRIBUTES = {
    "do_rotary": 0,
    "kv_num_heads": 0,
    "num_heads": 0,
    "rotary_interleaved": 0,
    "scale": 0.0,
}


def _visible_blocks(row_starts: Array, columns: Array) -> Array:
    """Turns layouts in compressed sparse rows into booleans of (layouts, query blocks, key blocks)."""
    check_rank(row_starts, "block_row_indices", 2)
    check_rank(columns, "block_col_indices", 2)
    layouts, count = positive(len(row_starts), "the number of layouts"), row_starts.shape[1] - 1
    check_shape(columns, "block_col_indices", (layouts, columns.shape[1]))
    check_range(row_starts, "block_row_indices", 0, columns.shape[1])
    visible = np.zeros(checked_shape((layouts, count, count), 1), bool)
    for layout, starts in enumerate(row_starts):
        listed = columns[layout, starts[0] : starts[-1]]
        check_range(listed, "block_col_indices", 0, count - 1)
        visible[layout, np.repeat(np.arange(count), np.diff(starts)), listed] = True
    return visible


@kernel("SparseAttention", DOMAIN)
class SparseAttention:
    """It hides the other blocks by a bias, so it does the work of dense attention."""

    def __init__(self, node: Node) -> None:
        attributes = {name: node.attribute(name) for name in _SHARED_ATTRIBUTES}
        dense = Node(node.name, DOMAIN, "GroupQueryAttention", node.opset, [], [Value("y")], attributes)
        self._dense = GroupQueryAttention(dense)
        self._heads = node.attribute("num_heads")
        self._block = positive(node.attribute("sparse_block_size"), "sparse_block_size")

    def __call__(
        self,
        query: Array,
        key: Array | None,
        value: Array | None,
        past_key: Array,
        past_value: Array,
        row_starts: Array,
        columns: Array,
        total_length: Array,
        lengths: Array,
        cos_cache: Array | None = None,
        sin_cache: Array | None = None,
    ) -> tuple[Array, ...]:
        check_rank(query, "query", 3)
        check_rank(past_key, "past_key", 4)
        check_shape(lengths, "key_total_sequence_lengths", query.shape[:1])
        visible, time = _visible_blocks(row_starts, columns), query.shape[1]
        longest = scalar(total_length, "total_sequence_length")
        most = min(past_key.shape[2], visible.shape[1] * self._block)
        check_range(total_length, "total_sequence_length", time, most)
        check_range(lengths, "key_total_sequence_lengths", 1, longest)

        positions = np.maximum(lengths - time, 0)[:, None] + np.arange(time)
        by_layout = visible[:, positions // self._block][..., np.arange(longest) // self._block]
        by_head = by_layout.swapaxes(0, 1)[:, np.arange(self._heads) % len(visible)]
        bias = np.where(by_head, np.float32(0), np.finfo(np.float32).min)
        outputs: tuple[Array, ...] = self._dense(
            query,
            key,
            value,
            past_key,
            past_value,
            lengths - 1,
            total_length,
            cos_cache,
            sin_cache,
            None,
            bias,
        )
        return outputs


def _infer(node: Node) -> Inferred:
    heads, key_heads = node.attribute("num_heads"), node.attribute("kv_num_heads")
    batch, time, width = dims_of(node, 0, 3)
    if node.optional(1) is None:
        width = times(quotient(width, heads + 2 * key_heads), heads)
    cache = (dtype_of(node), dims_of(node, 3, 4))
    return [(dtype_of(node), (batch, time, width)), cache, cache]


SCHEMAS = [
    Schema(
        "SparseAttention",
        DOMAIN,
        _infer,
        attributes=_SHARED_ATTRIBUTES | {"sparse_block_size": 0},
        multiply_adds=attention_work,
    )
]
