"""What these operators' records share. In a shape, a size is an int, a symbol, or None if it is unknown."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from onnx_light import DType, Kernel, Node, Schema

from ..arithmetic import linear_algebra

DOMAIN = "com.microsoft"
FOR_THE_CPU = "build the model for the CPU, as with `-e cpu` in onnxruntime-genai's builder"

Shape = tuple[Any, ...] | None
Inferred = list[tuple[DType, Shape]]

# This gives ONNX's kind of attribute for the annotation of a kernel's keyword.
_KINDS = {
    "int": "INT",
    "float": "FLOAT",
    "str": "STRING",
    "Sequence[int]": "INTS",
    "Sequence[float]": "FLOATS",
    "Sequence[str]": "STRINGS",
}


def schema_of(kernel: Kernel, infer: Callable[[Node], Inferred], **fields: Any) -> Schema:
    """Makes an operator's record. Its attributes, their kinds and defaults are the keywords of its kernel."""
    attributes, kinds = {}, {}
    for name, parameter in inspect.signature(kernel.target).parameters.items():
        if parameter.kind != parameter.KEYWORD_ONLY or name == "node":
            continue
        kinds[name] = _KINDS[parameter.annotation.removesuffix(" | None")]
        if parameter.default is not parameter.empty:
            attributes[name] = parameter.default
        else:
            # Shape rules can compute with 0. The kernel still declines a node that lacks the attribute.
            attributes[name] = 0 if kinds[name] == "INT" else None
    return Schema(
        kernel.op_type, kernel.domain, infer, attributes=attributes, attribute_kinds=kinds, **fields
    )


def first_set(node: Node, *attributes: str, **inputs: int) -> str | None:
    """Returns the first of these attributes that is not 0, or of these inputs, by position, that is given."""
    found = [name for name in attributes if node.attributes.get(name)]
    found += [name for name, index in inputs.items() if node.optional(index) is not None]
    return found[0] if found else None


def refusing(remedy: str, *attributes: str, **inputs: int) -> Callable[[Node], str | None]:
    """Makes a record's `unsupported`, for a node that has one of these attributes or inputs."""

    def unsupported(node: Node) -> str | None:
        option = first_set(node, *attributes, **inputs)
        return option and f"{option} is not supported; {remedy}"

    return unsupported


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
