"""Questions that the fusions ask about the nodes and values around a formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from onnx_light import Array, DType, Node, Value

DOMAIN = "onnx_light_cpu"
OutputTypes: TypeAlias = list[tuple[DType, Any]]  # What a schema infers: each output's type and shape.
Shapes: TypeAlias = Sequence[tuple[int, ...]]

_MOST_MERGED = 4  # Linear and LowBitLinear have at most this many outputs.
_MOST_READERS = 64  # Each reader looks through all the others, which takes too long beyond this.


def is_op(node: Node | None, *op_types: str) -> bool:
    """Operators outside the standard domain are spelled `domain:Op`."""
    return node is not None and (f"{node.domain}:{node.op_type}" if node.domain else node.op_type) in op_types


def is_float(value: Value) -> bool:
    return value.dtype == DType.FLOAT


def source(value: Value | None, *op_types: str) -> Node | None:
    """Returns the node that makes this value as its first output, if it is one of these operators."""
    node = value.producer if value else None
    return node if node and is_op(node, *op_types) and node.outputs[0] is value else None


def private_source(value: Value | None, *op_types: str) -> Node | None:
    """Returns the `source` of a value that has only one reader, so that fusing it computes nothing twice."""
    return source(value, *op_types) if value and value.uses == 1 else None


def only_reader(value: Value, *op_types: str) -> Node | None:
    """Returns the only node that reads this value, if it is one of these operators."""
    consumers = value.consumers if value.uses == 1 else []
    return consumers[0] if consumers and is_op(consumers[0], *op_types) else None


def siblings(node: Node, can_merge: Callable[[Node], bool]) -> list[Node]:
    """Returns the readers of the node's first input that become one step with it, or [] if there are none."""
    x = node.input(0)
    if x.uses > _MOST_READERS:
        return []
    parts = list(filter(can_merge, x.consumers))[:_MOST_MERGED]
    return parts if node in parts and len(parts) > 1 else []


def along_last_axis(value: Value | None, beside: Value) -> Array | None:
    """Returns a float constant as a vector, if it varies only along the last axis of `beside`."""
    constant = value.constant if value and is_float(value) else None
    width = beside.shape[-1] if beside.shape else None
    if constant is None or not isinstance(width, int) or constant.ndim > len(beside.shape or ()):
        return None
    if constant.size != 1 and constant.shape != (*[1] * (constant.ndim - 1), width):
        return None
    return np.ascontiguousarray(np.broadcast_to(constant.reshape(-1), width))


def same_shape(a: Value, b: Value) -> bool:
    return a.shape is not None and a.shape == b.shape


def is_last_axis(axis: int, value: Value) -> bool:
    return axis == -1 or (value.rank is not None and axis == value.rank - 1)


def permutation(transpose: Node | None) -> list[int] | None:
    """Returns the order of axes that a Transpose gives, if the rank of its input is known."""
    rank = transpose.input(0).rank if transpose else None
    if transpose is None or rank is None:
        return None
    order = list(transpose.attributes.get("perm", reversed(range(rank))))
    return order if sorted(order) == list(range(rank)) else None


def unknown_sizes(value: Value) -> list[None] | None:
    """Returns a shape of the value's rank. A fused node gets its sizes from the value that it replaces."""
    return None if value.rank is None else [None] * value.rank
