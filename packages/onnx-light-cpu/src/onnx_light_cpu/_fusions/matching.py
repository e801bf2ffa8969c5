"""Small questions that patterns ask of a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnx_light import Array, DType, Node, Value

DOMAIN = "onnx_light_cpu"


def is_op(node: Node | None, *op_types: str) -> bool:
    """Our own operators are spelled `onnx_light_cpu:Op`."""
    return node is not None and (f"{node.domain}:{node.op_type}" if node.domain else node.op_type) in op_types


def source(value: Value | None, *op_types: str) -> Node | None:
    """The node that makes this value as its first output, if it is one of these operators."""
    node = value.producer if value else None
    return node if node and is_op(node, *op_types) and node.outputs[0] is value else None


def private(value: Value | None, *op_types: str) -> Node | None:
    """As `source`, if only one node reads the value, so that fusing it computes nothing twice."""
    return source(value, *op_types) if value and value.uses == 1 else None


def reader(value: Value, *op_types: str) -> Node | None:
    """The only node that reads this value, if it is one of these operators."""
    consumers = value.consumers if value.uses == 1 else []
    return consumers[0] if consumers and is_op(consumers[0], *op_types) else None


def siblings(node: Node, merges: Callable[[Node], bool], most: int) -> list[Node]:
    """The readers of its first input that become one step, if they are several and it is among them."""
    x = node.input(0)
    parts = list(filter(merges, x.consumers))[:most] if x.uses <= 64 else []
    return parts if node in parts and len(parts) > 1 else []


def both_ways(node: Node | None) -> Iterator[tuple[Value, Value]]:
    """The two inputs of a commutative node, in either order."""
    if node is not None and len(node.inputs) == 2 and not node.attributes:
        yield node.input(0), node.input(1)
        yield node.input(1), node.input(0)


def other_input(node: Node, value: Value) -> Value | None:
    return next((b for a, b in both_ways(node) if a is value and b is not value), None)


def scalar(value: Value | None, beside: Value) -> float | None:
    """A constant with one element, if broadcasting it leaves the shape of `beside` alone."""
    constant = value.constant if value else None
    if constant is None or constant.size != 1 or constant.ndim > (beside.rank or 0):
        return None
    return None if constant.dtype.kind in "Oc" else float(constant.item())


def is_close(value: Value | None, beside: Value, number: float) -> bool:
    """Whether it is that scalar, up to float32's rounding."""
    found = scalar(value, beside)
    return found is not None and math.isclose(found, number, rel_tol=2e-7)


def along_last_axis(value: Value | None, beside: Value) -> Array | None:
    """A float constant as one value for each position of the last axis of `beside`, if that is all it is."""
    constant = value.constant if value and value.dtype == DType.FLOAT else None
    width = beside.shape[-1] if beside.shape else None
    if constant is None or not isinstance(width, int) or constant.ndim > len(beside.shape or ()):
        return None
    if constant.size != 1 and constant.shape != (*[1] * (constant.ndim - 1), width):
        return None
    return np.ascontiguousarray(np.broadcast_to(constant.reshape(-1), width))


def same_shape(a: Value, b: Value) -> bool:
    return a.shape is not None and a.shape == b.shape


def permutation(node: Node | None) -> list[int] | None:
    """Of a Transpose whose input has a known rank."""
    rank = node.input(0).rank if node else None
    if node is None or rank is None:
        return None
    order = list(node.attributes.get("perm", reversed(range(rank))))
    return order if sorted(order) == list(range(rank)) else None


def broadcast(*shapes: tuple[Any, ...] | None) -> list[Any] | None:
    """For schemas; None stands for what is unknown."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result = []
    for axis in range(-max(map(len, known)), 0):
        dims = {shape[axis] for shape in known if len(shape) >= -axis} - {1} or {1}
        dims = {dim for dim in dims if isinstance(dim, int)} or dims
        result.append(dims.pop() if len(dims) == 1 else None)
    return result
