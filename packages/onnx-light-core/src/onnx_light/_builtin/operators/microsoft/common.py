"""What these operators' records share. In a shape, a size is an int, a symbol, or None if it is unknown."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from onnx_light import DType, Kernel, Node, Schema

from ..arithmetic import linear_algebra

DOMAIN = "com.microsoft"

Shape = tuple[Any, ...] | None
Inferred = list[tuple[DType, Shape]]


def schema_of(kernel: Kernel, infer: Callable[[Node], Inferred], **fields: Any) -> Schema:
    """Makes an operator's record. Its attributes and their defaults are the keywords of its kernel."""
    attributes = {}
    for name, parameter in inspect.signature(kernel.target).parameters.items():
        if parameter.kind != parameter.KEYWORD_ONLY or name == "node":
            continue
        if parameter.default is not parameter.empty:
            attributes[name] = parameter.default
        else:
            # A default also tells the attribute's type. The kernel still declines a node that lacks it.
            attributes[name] = 0 if parameter.annotation == "int" else None
    return Schema(kernel.op_type, kernel.domain, infer, attributes=attributes, **fields)


def refuse(**features: object) -> None:
    """Fails if any of these inputs is present or any of these attributes is set."""
    for name, value in features.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            raise ValueError(f"{name} is not supported")


def dtype_of(node: Node, index: int = 0) -> DType:
    value = node.optional(index)
    return DType.UNDEFINED if value is None else value.dtype


def shape_of(node: Node, index: int = 0) -> Shape:
    value = node.optional(index)
    return None if value is None else value.shape


def dims_of(node: Node, index: int, rank: int) -> tuple[Any, ...]:
    """Returns the sizes of an input that should have this rank, or unknown ones if it has not."""
    shape = shape_of(node, index)
    return shape if shape is not None and len(shape) == rank else (None,) * rank


def like_input(node: Node) -> Inferred:
    return [(dtype_of(node), shape_of(node))]


def plus(*dims: Any) -> Any:
    return None if any(dim is None for dim in dims) else sum(dims[1:], dims[0])


def product_shape(a: Shape, b: Shape) -> Shape:
    """Returns the shape of a matrix product, or None if either rank is unknown."""
    return tuple(linear_algebra.product_shape(a, b)) if a and b else None


def gemm_shape(node: Node, b_index: int) -> Shape:
    rows = dims_of(node, 0, 2)[1 if node.attributes.get("transA") else 0]
    return rows, dims_of(node, b_index, 2)[0 if node.attributes.get("transB") else 1]
