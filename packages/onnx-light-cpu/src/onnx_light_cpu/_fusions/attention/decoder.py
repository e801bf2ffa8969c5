"""What decoders add around attention: the key-value cache and the Reshapes of heads."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx_light import DType, Editor, Node, Value, pattern

from ..matching import DOMAIN, is_float, only_reader, permutation, private_source, source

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


class _Cache(NamedTuple):
    past: Value
    new: Value
    present: Value


def _widened_from(value: Value | None) -> Value | None:
    """Returns the float16 value that this one is a Cast of."""
    cast = source(value, "Cast")
    return (
        cast.input(0) if cast and value and is_float(value) and cast.input(0).dtype == DType.FLOAT16 else None
    )


def _cache_parts(node: Node, index: int) -> _Cache | None:
    """Finds that this input of attention is a Concat of past and new positions, perhaps kept as float16."""
    cache = present = node.input(index)
    # If another node read the cache, fusing could make a cycle.
    if cache.consumers != [node] or node.inputs.count(cache) > 1:
        return None
    concat = source(cache, "Concat")
    if (rounded := _widened_from(cache)) and not cache.is_output and len(rounded.consumers) == 1:
        rounding, present = source(rounded, "Cast"), rounded
        concat = private_source(rounding.input(0), "Concat") if rounding else None
    if concat is None or len(concat.inputs) != 2 or concat.attribute("axis") not in (2, -2):
        return None
    past = concat.input(0) if present is cache else _widened_from(concat.input(0))
    new = concat.input(1)
    is_untransposed = node.attributes[f"{_OPERANDS[index]}_perm"] == [0, 1, 2, 3]
    return _Cache(past, new, present) if past and is_untransposed and past.rank == new.rank == 4 else None


@pattern("com.microsoft:GroupQueryAttention")
def float16_cache(editor: Editor, node: Node) -> None:
    """Takes in the Casts around a float16 cache, so that it grows in place and is read as it is."""
    pasts = [_widened_from(node.optional(index)) for index in (3, 4)]
    roundings = [only_reader(present, "Cast") for present in node.outputs[1:]]
    presents = [cast.outputs[0] for cast in roundings if cast and cast.outputs[0].dtype == DType.FLOAT16]
    if None in pasts or len(presents) != 2 or len(roundings) != 2:
        return
    fused = editor.like(node, *node.inputs[:3], *pasts, *node.inputs[5:]).producer
    if fused and (kernel := editor.kernel(fused)) and kernel.library == DOMAIN:
        editor.replace([node.outputs[0], *presents], fused.outputs)


@pattern(f"{DOMAIN}:FusedAttention")
def attention_operands(editor: Editor, node: Node) -> None:
    """Takes in the Concats that extend the cache, and the Reshapes that split and merge the heads."""
    attributes: dict[str, Any] = dict(node.attributes)
    is_done = len(node.inputs) > 4 or any(name.endswith("_heads") for name in attributes)
    if is_done or len(attributes["output_perm"]) != 4:
        return
    operands, replaced, pasts = [node.input(i) for i in range(3)], [node.outputs[0]], []
    keys, values = _cache_parts(node, 1), _cache_parts(node, 2)
    if (
        keys
        and values
        and (keys.new.shape or ())[2] == (values.new.shape or ())[2]
        and keys.past.dtype == values.past.dtype
    ):
        for index, (past, new, present) in (1, keys), (2, values):
            replaced.append(present)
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
