"""Finds the part of an encoder that treats each token alone, and proves that padding is not read after it."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field

from onnx_light import Editor, Node, Trait, Value

from ..matching import DOMAIN, is_float, is_last_axis, is_op, source
from .decoder import BY_HEADS

ATTENTION = f"{DOMAIN}:FusedAttention"
_PERMS = ("query_perm", "key_perm", "value_perm", "output_perm")
_SAME_ORDER = ("Reshape", "Squeeze", "Unsqueeze")


class Role(enum.Enum):
    BY_TOKEN = enum.auto()
    """It computes each token from that token alone, so it can run on the real ones only."""
    WHOLE = enum.auto()
    """It is attention, or a change of shape around that. Its results are tokens again."""
    READER = enum.auto()
    """It reads a shape, or only tokens that are computed."""


class ReadsPadding(Exception):
    """The message says what may depend on padded positions."""


@dataclass
class Encoder:
    entry: Value
    """The tokens before the first attention, as [batch, position, feature]. All of them are computed."""
    roles: dict[Node, Role] = field(default_factory=dict)
    """The nodes that read its tokens, in running order."""
    tokens: set[Value] = field(default_factory=set)
    """The values that follow from `entry`. Their first two axes are its own."""
    masks: list[Value] = field(default_factory=list)
    """What each attention adds to its scores."""
    weights: list[Value] = field(default_factory=list)
    """What a pooling multiplies the tokens by, as [batch, position, 1]."""

    def has_token_axes(self, value: Value) -> bool:
        if value.shape is None or self.entry.shape is None or len(value.shape) != 3:
            return False
        return value in self.tokens or (is_float(value) and value.shape[:2] == self.entry.shape[:2])


def _is_self_attention(node: Node) -> bool:
    mask = node.optional(3)
    has_layout = all(node.attributes[name] == BY_HEADS for name in _PERMS)
    return has_layout and mask is not None and mask.rank == 4 and not any(node.inputs[4:])


def find_entry(attention: Node) -> Value | None:
    """Returns the value of which the queries, keys and values of a masked attention are products."""
    if not _is_self_attention(attention):
        return None
    found = set()
    for operand in map(attention.input, range(3)):
        reshape = source(operand, "Reshape")
        product = (reshape.input(0) if reshape else operand).producer
        found.add(product.input(0) if product and _is_product(product) else None)
    entry = found.pop()
    return entry if entry and not found and entry.rank == 3 and is_float(entry) else None


def _is_product(node: Node) -> bool:
    if is_op(node, "MatMul"):
        return node.input(1).constant is not None and node.input(1).rank == 2
    return Trait.PRODUCT in node.traits or is_op(node, "com.microsoft:MatMulNBits")


def _is_same_for_all_tokens(value: Value) -> bool:
    return value.shape is not None and len(value.shape) <= 3 and all(size == 1 for size in value.shape[:-1])


def _works_by_token(encoder: Encoder, node: Node) -> bool:
    if Trait.RANDOM in node.traits or not all(is_float(y) and y.rank == 3 for y in node.outputs if y.name):
        return False
    others = [value for value in node.inputs if value and not encoder.has_token_axes(value)]
    if any(value in encoder.tokens for value in others):
        return False
    if _is_product(node):
        return node.input(0) not in others and all(value.constant is not None for value in others)
    if Trait.ELEMENT_WISE not in node.traits:
        axis = node.attribute("axis")
        if not (Trait.ROW_WISE in node.traits or is_op(node, "Split")) or node.input(0) in others:
            return False
        if axis is not None and not is_last_axis(axis, node.input(0)):
            return False
    return all(map(_is_same_for_all_tokens, others))


def _keeps_token_axes(node: Node) -> bool:
    """With the same batch and as many features, the positions are the same too."""
    before, after = node.input(0).shape or (), node.outputs[0].shape or ()
    if min(len(before), len(after)) < 2 or before[0] != after[0]:
        return False
    if not all(isinstance(size, int) and size > 0 for size in (*before[2:], *after[2:])):
        return False
    return math.prod(before[2:]) == math.prod(after[2:])


def _reads_first_token(node: Node) -> bool:
    if not is_op(node, "Gather") or node.attribute("axis") != 1:
        return False
    indices = node.input(1).constant
    return indices is not None and not indices.any()


def _pooling_weights(encoder: Encoder, node: Node) -> Value | None:
    """Returns a value that is 0 wherever this Mul multiplies a token by 0."""
    others = [value for value in node.inputs if value and value not in encoder.tokens]
    if not is_op(node, "Mul") or len(others) != 1 or any(not x or x.rank != 3 for x in node.inputs):
        return None
    (weights,) = others
    while spread := source(weights, "Cast", "Expand"):
        weights = spread.input(0)
    batch, length, _ = encoder.entry.shape or ()
    lengths = [length, *((mask.shape or ())[3] for mask in encoder.masks)]
    shape = weights.shape or ()
    return (
        weights if len(shape) == 3 and shape[0] == batch and shape[1] in lengths and shape[2] == 1 else None
    )


def _mask_fits(encoder: Encoder, mask: Value) -> bool:
    """A mask must not stretch the batch or the queries."""
    batch, length, _ = encoder.entry.shape or ()
    mask_batch, _, queries, keys = mask.shape or ()
    return mask_batch in (1, batch) and queries in (1, length, keys)


def _role(encoder: Encoder, node: Node, later: set[Value]) -> Role | None:
    """`later` are the values that depend on the tokens, and so cannot say which ones to compute."""
    if Trait.SHAPE_ONLY in node.traits or _reads_first_token(node):
        return Role.READER
    if (weights := _pooling_weights(encoder, node)) and weights not in later:
        encoder.weights.append(weights)
        return Role.READER
    if is_op(node, ATTENTION) and _is_self_attention(node) and encoder.tokens.issuperset(node.inputs[:3]):
        mask = node.input(3)
        if mask in later or not _mask_fits(encoder, mask):
            return None
        encoder.masks.append(mask)
        return Role.WHOLE
    if is_op(node, *_SAME_ORDER):
        return Role.WHOLE if node.input(0) in encoder.tokens and _keeps_token_axes(node) else None
    return Role.BY_TOKEN if _works_by_token(encoder, node) else None


def find_encoder(editor: Editor, entry: Value) -> Encoder:
    """Follows the tokens to the end of the graph. Raises ReadsPadding."""
    encoder = Encoder(entry, tokens={entry})
    later: set[Value] = set()
    for node in editor.nodes():
        read = encoder.tokens.intersection(node.inputs)
        role = _role(encoder, node, later) if read else None
        if role in (None, Role.READER) and read == {entry}:
            role = None  # The entry stays whole.
        elif read and role is None:
            raise ReadsPadding(f"{node} may read it")
        if role:
            encoder.roles[node] = role
        if role in (Role.BY_TOKEN, Role.WHOLE):
            encoder.tokens.update(value for value in node.outputs if value.name)
        if role or later.intersection(node.inputs):
            later.update(node.outputs)
    if all(mask.constant is not None for mask in encoder.masks):
        raise ReadsPadding("no attention has a mask for it")
    return encoder
