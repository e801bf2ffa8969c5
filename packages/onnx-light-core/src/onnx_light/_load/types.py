"""Reads the types that a model declares."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._base.dtypes import DType
from .._base.errors import ModelError
from .._graph import ValueType

if TYPE_CHECKING:
    import onnx


def _dtype(code: int) -> DType:
    try:
        return DType(code)
    except ValueError:
        raise ModelError(f"element type {code} is unknown") from None


def _dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if isinstance(dim.dim_param, str) and dim.dim_param else None


def read_type(proto: onnx.TypeProto) -> ValueType:
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        return ValueType("tensor", _dtype(tensor.elem_type), shape)
    if kind == "sequence_type":
        return ValueType("seq", element=read_type(proto.sequence_type.elem_type))
    if kind == "optional_type":
        return ValueType("optional", element=read_type(proto.optional_type.elem_type))
    if kind == "map_type":
        return ValueType("map", _dtype(proto.map_type.key_type), element=read_type(proto.map_type.value_type))
    return ValueType()


def tensor_dtype(proto: onnx.TypeProto) -> DType:
    """Returns UNDEFINED for anything but a tensor."""
    return _dtype(proto.tensor_type.elem_type)
