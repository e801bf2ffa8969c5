"""What the operators that are spelled out in standard ones share. See `Schema.expand`.

An operator that has an expansion and no kernel is *translated*: the expansion takes its place when the model
loads. Such an expansion raises ValueError for a malformed node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._base.dtypes import Array, DType
from ..._contract.schema import OutputType
from ..._graph import Node, Value
from ..._rewrite.context import SESSION_OPSET
from . import schemas_of

Op: TypeAlias = Callable[..., Value]


def indices(*values: int) -> Array:
    return np.array(values, np.int64)


def numbers_like(op: Op, numbers: Any, x: Value) -> Value | Array:
    """Returns a constant of the type that `x` has."""
    if x.dtype:
        return np.asarray(numbers, x.dtype.numpy)
    return op("CastLike", np.asarray(numbers, np.float32), x)


def cast(op: Op, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else op("Cast", x, to=int(dtype))


def as_wide_float(op: Op, x: Value) -> Value:
    """Returns float16 and bfloat16 as float32, so that a formula of several steps rounds only once."""
    return cast(op, x, DType.FLOAT) if x.dtype in (DType.FLOAT16, DType.BFLOAT16) else x


def cast_back(op: Op, y: Value, like: Value) -> Value:
    return cast(op, y, like.dtype) if like.dtype else y


def checked_rows(op: Op, rows: Value) -> Value:
    """Returns indices on which Gather fails if one is negative, rather than count from the end."""
    wide = cast(op, rows, DType.INT64)
    return op("Where", op("Less", wide, np.int64(0)), np.int64(np.iinfo(np.int64).min), wide)


def all_outputs(first: Value) -> list[Value]:
    """Returns the outputs of the new node whose first output this is."""
    return list(first.producer.outputs) if first.producer else [first]


def like_input(node: Node) -> list[OutputType]:
    return [(node.input(0).dtype, node.input(0).shape)]


def shaped_as(op_type: str) -> Callable[[Node], Sequence[OutputType]]:
    """Makes the rule of an operator that has its first input's type, and this standard operator's shape."""

    def infer(node: Node) -> list[OutputType]:
        (record,) = schemas_of(("", op_type))
        standard = Node(node.name, "", op_type, SESSION_OPSET, node.inputs, [Value("y")], node.attributes)
        return [(node.input(0).dtype, record.infer(standard)[0][1])]

    return infer
