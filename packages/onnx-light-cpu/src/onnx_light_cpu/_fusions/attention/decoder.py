"""What decoders add around attention: the key-value cache and the Reshapes of heads."""

from __future__ import annotations

from typing import Any

from onnx_light import Editor, Node, Value, pattern

from ..matching import DOMAIN, only_reader, permutation, source

BY_HEADS = [0, 2, 1, 3]  # It swaps [batch, position, head, feature] and [batch, head, position, feature].
_OPERANDS = ("query", "key", "value")


def _head_count(split: Value, merged: Value) -> int | None:
    """Returns the number of heads, if `merged` has the shape of `split` with the last two axes as one."""
    if split.shape is None or len(split.shape) != 4:
        return None
    batch, length, heads, size = split.shape
    if not isinstance(heads, int) or not isinstance(size, int) or heads * size == 0:
        return None
    return heads if merged.shape == (batch, length, heads * size) else None


def merged_heads(value: Value) -> tuple[Value, int] | None:
    """Returns what a Reshape has split into heads to make this value, and the number of heads."""
    reshape = source(value, "Reshape")
    heads = _head_count(value, reshape.input(0)) if reshape else None
    return (reshape.input(0), heads) if reshape and heads else None


def _cache_parts(node: Node, index: int) -> tuple[Value, Value] | None:
    """Returns the past and the new positions, if this input of attention is a Concat of them."""
    cache = node.input(index)
    concat = source(cache, "Concat")
    if concat is None or len(concat.inputs) != 2 or concat.attribute("axis") not in (2, -2):
        return None
    # If another node read the cache, fusing could make a cycle.
    if cache.consumers != [node] or node.inputs.count(cache) > 1:
        return None
    past, new = concat.input(0), concat.input(1)
    is_untransposed = node.attributes[f"{_OPERANDS[index]}_perm"] == [0, 1, 2, 3]
    return (past, new) if is_untransposed and past.rank == new.rank == 4 else None


@pattern(f"{DOMAIN}:FusedAttention")
def attention_operands(editor: Editor, node: Node) -> None:
    """Takes in the Concats that extend the cache, and the Reshapes that split and merge the heads."""
    attributes: dict[str, Any] = dict(node.attributes)
    is_done = len(node.inputs) > 4 or any(name.endswith("_heads") for name in attributes)
    if is_done or len(attributes["output_perm"]) != 4:
        return
    operands, replaced, pasts = [node.input(i) for i in range(3)], [node.outputs[0]], []
    keys, values = _cache_parts(node, 1), _cache_parts(node, 2)
    if keys and values and (keys[1].shape or ())[2] == (values[1].shape or ())[2]:
        for index, (past, new) in (1, keys), (2, values):
            replaced.append(operands[index])
            pasts.append(past)
            operands[index] = new
            transpose = source(new, "Transpose")
            if transpose and (perm := permutation(transpose)):
                operands[index], attributes[f"{_OPERANDS[index]}_perm"] = transpose.input(0), perm
    for index, name in enumerate(_OPERANDS):
        if attributes[f"{name}_perm"] == BY_HEADS and (found := merged_heads(operands[index])):
            operands[index], attributes[f"{name}_heads"] = found
    reshape = only_reader(replaced[0], "Reshape") if attributes["output_perm"] == BY_HEADS else None
    if reshape and (heads := _head_count(replaced[0], reshape.outputs[0])):
        replaced[0], attributes["output_heads"] = reshape.outputs[0], heads
    if pasts or attributes != node.attributes:
        inputs = *operands, node.optional(3), *pasts
        fused = editor.op("FusedAttention", *inputs, domain=DOMAIN, outputs=len(replaced), **attributes)
        if fused.producer:
            editor.replace(replaced, fused.producer.outputs)
