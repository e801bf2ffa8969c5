"""What decoders add around attention: the key-value cache and the Reshapes of heads."""

from __future__ import annotations

from typing import Any

from onnx_light import Editor, Node, Value, pattern

from .. import order
from ..matching import DOMAIN, permutation, reader, source

BY_HEADS = [0, 2, 1, 3]  # between [batch, position, head, feature] and [batch, head, position, feature]
_PLAIN = [0, 1, 2, 3]


def _merges(split: Value, merged: Value) -> int | None:
    """The number of heads, if `merged` has the shape of `split` with the last two axes as one."""
    if split.shape is None or len(split.shape) != 4:
        return None
    batch, length, heads, size = split.shape
    known = isinstance(heads, int) and isinstance(size, int) and heads > 0 and size > 0
    return (
        heads if isinstance(heads, int) and known and merged.shape == (batch, length, heads * size) else None
    )


def merged_heads(value: Value) -> tuple[Value, int] | None:
    """What a Reshape has split into heads, and their number."""
    reshape = source(value, "Reshape")
    heads = _merges(value, reshape.input(0)) if reshape else None
    return (reshape.input(0), heads) if reshape and heads else None


def _growth(node: Node, index: int, perm: list[int]) -> Node | None:
    """The Concat that appends to a cache. No other node may read its result, or fusing could make a cycle."""
    value = node.input(index)
    concat = source(value, "Concat")
    if concat is None or len(concat.inputs) != 2 or concat.attributes.get("axis") not in (2, -2):
        return None
    alone = value.consumers == [node] and node.inputs.count(value) == 1
    return concat if alone and perm == _PLAIN and all(v and v.rank == 4 for v in concat.inputs) else None


@pattern(f"{DOMAIN}:FusedAttention", order=order.ATTENTION + 10)
def attention_operands(editor: Editor, node: Node) -> None:
    attributes: dict[str, Any] = dict(node.attributes)
    if len(attributes["output_perm"]) != 4 or len(node.inputs) > 4 or any("heads" in a for a in attributes):
        return
    operands, old, pasts = [node.input(i) for i in range(3)], [node.outputs[0]], []
    keys, values = _growth(node, 1, attributes["key_perm"]), _growth(node, 2, attributes["value_perm"])
    if keys and values and len({(c.input(1).shape or ())[2] for c in (keys, values)}) == 1:
        for index, name, concat in (1, "key_perm", keys), (2, "value_perm", values):
            old.append(operands[index])
            pasts.append(concat.input(0))
            operands[index] = concat.input(1)
            transpose = source(operands[index], "Transpose")
            if transpose and (perm := permutation(transpose)):
                operands[index], attributes[name] = transpose.input(0), perm
    for index, name in enumerate(("query", "key", "value")):
        if attributes[f"{name}_perm"] == BY_HEADS and (found := merged_heads(operands[index])):
            operands[index], attributes[f"{name}_heads"] = found
    reshape = reader(old[0], "Reshape")
    if reshape and attributes["output_perm"] == BY_HEADS and (heads := _merges(old[0], reshape.outputs[0])):
        old[0], attributes["output_heads"] = reshape.outputs[0], heads
    if pasts or attributes != node.attributes:
        new = editor.op(
            "FusedAttention",
            *operands,
            node.optional(3),
            *pasts,
            domain=DOMAIN,
            outputs=len(old),
            **attributes,
        )
        if new.producer:
            editor.replace(old, new.producer.outputs)


REWRITES = [attention_operands]
