"""Shape arithmetic for the schemas. A dimension is an int, a symbol, or None if unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx_light import DType, Node, Value

from ...._graph.dims import broadcast as broadcast_known
from .._window import slide

DOMAIN = "com.microsoft"

Shape = tuple[Any, ...] | None
Inferred = list[tuple[DType, Shape]]


def refuse(**features: object) -> None:
    """Fails if any of these inputs is present or any of these attributes is set."""
    for name, value in features.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            raise ValueError(f"{name} is not supported")


def input_of(node: Node, index: int) -> Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def names_output(node: Node, index: int) -> bool:
    return index < len(node.outputs) and node.outputs[index] is not None


def dtype_of(node: Node, index: int = 0) -> DType:
    value = input_of(node, index)
    return DType.UNDEFINED if value is None else value.dtype


def shape_of(node: Node, index: int = 0) -> Shape:
    value = input_of(node, index)
    return None if value is None else value.shape


def dims_of(node: Node, index: int, rank: int) -> tuple[Any, ...]:
    """The dimensions of an input that should have this rank; unknown ones if it has not."""
    shape = shape_of(node, index)
    return shape if shape is not None and len(shape) == rank else (None,) * rank


def like_input(node: Node) -> Inferred:
    return [(dtype_of(node), shape_of(node))]


def plus(*dims: Any) -> Any:
    return None if any(dim is None for dim in dims) else sum(dims[1:], dims[0])


def times(a: Any, b: Any) -> Any:
    return None if a is None or b is None else a * b


def divided(dim: Any, parts: int) -> int | None:
    return dim // parts if isinstance(dim, int) and parts > 0 else None


def broadcast(*shapes: Shape) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    return broadcast_known(*known) if len(known) == len(shapes) else None


def product_shape(a: Shape, b: Shape) -> Shape:
    """The shape of numpy.matmul's result."""
    if not a or not b:
        return None
    return (*(broadcast(a[:-2], b[:-2]) or ()), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def gemm_shape(node: Node, b_index: int) -> Shape:
    rows = dims_of(node, 0, 2)[1 if node.attributes.get("transA") else 0]
    return rows, dims_of(node, b_index, 2)[0 if node.attributes.get("transB") else 1]


def window_counts(
    image: Sequence[Any], kernel: Sequence[Any], attributes: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The spatial dimensions that a convolution or a pooling leaves."""
    if not all(isinstance(dim, int) for dim in (*image, *kernel)):
        return (None,) * len(image)
    names = ("strides", "dilations", "pads", "auto_pad", "ceil_mode")
    given = {name: attributes[name] for name in names if name in attributes}
    return tuple(axis.windows for axis in slide(image, kernel, **given))
