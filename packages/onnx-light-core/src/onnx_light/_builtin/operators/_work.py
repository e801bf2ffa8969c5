"""Counts of multiply-adds that several operators share. See `Schema.multiply_adds`."""

from __future__ import annotations

import math

from ..._contract.schema import Shapes
from ..._graph import Node


def product_work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    """For a matrix product whose left operand is input 0."""
    inner = inputs[0][-2 if node.attributes.get("transA") else -1]
    return math.prod(outputs[0]) * inner


def conv_work(node: Node, inputs: Shapes, outputs: Shapes, weight: int = 1) -> int:
    """For a convolution whose filters are the input at `weight`."""
    return math.prod(outputs[0]) * math.prod(inputs[weight][1:])


def attention_work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    """For both products of an attention. Output 1, if there is one, holds the past keys and the new."""
    present = outputs[1] if len(outputs) > 1 else ()
    keys = (present or inputs[1] or inputs[0])[-2]
    return 2 * math.prod(outputs[0]) * keys
