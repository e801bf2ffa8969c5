"""What `fuse` knows about the values of one graph."""

from __future__ import annotations

import math
from collections import ChainMap, Counter

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ._compute import Array
from ._protos import STANDARD, Body, attributes_of, output_names, reads

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def _small(tensor: TensorProto) -> Array | None:
    """Patterns hold scalars and pairs only."""
    return numpy_helper.to_array(tensor) if math.prod(tensor.dims) <= 2 and not tensor.external_data else None


def _constant_value(node: onnx.NodeProto) -> Array | None:
    match list(attributes_of(node).items()):
        case [("value", TensorProto() as tensor)]:
            return _small(tensor)
        case [("value_float" | "value_floats", value)] if value is not None:
            return np.array(value, np.float32)
        case [("value_int" | "value_ints", value)] if value is not None:
            return np.array(value, np.int64)
    return None


def is_standard(node: onnx.NodeProto, op_type: str) -> bool:
    return node.op_type == op_type and node.domain in STANDARD


class Scope:
    """`typed` is `body` with inferred types. Types and constants of outer graphs show through."""

    def __init__(self, body: Body, typed: Body, outer: Scope | None) -> None:
        self.nodes = list(body.node)
        self.position = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self.readers = Counter([*output_names(body), *(name for node in self.nodes for name in reads(node))])

        inputs = [value if isinstance(value, str) else value.name for value in body.input]
        constants: dict[str, Array | None] = {}
        types: dict[str, onnx.TypeProto.Tensor | None] = dict.fromkeys([*inputs, *self.position])
        declared = list(typed.value_info)
        if isinstance(body, onnx.GraphProto) and isinstance(typed, onnx.GraphProto):
            constants = {weight.name: _small(weight) for weight in body.initializer}
            types |= dict.fromkeys(constants)
            declared += [*typed.input, *typed.output]
        types |= {value.name: value.type.tensor_type for value in declared}
        constants |= dict.fromkeys(
            [*inputs, *self.position]
        )  # an initializer that is an input can be replaced
        constants |= {n.output[0]: _constant_value(n) for n in self.nodes if is_standard(n, "Constant")}
        self.constants: ChainMap[str, Array | None] = (outer.constants if outer else ChainMap()).new_child(
            constants
        )
        self._types: ChainMap[str, onnx.TypeProto.Tensor | None] = (
            outer._types if outer else ChainMap()
        ).new_child(types)

    def private(self, name: str, op_type: str) -> onnx.NodeProto | None:
        """The `op_type` node of this graph that makes `name`, if the value is read exactly once."""
        if name not in self.position or self.readers[name] != 1:
            return None
        node = self.nodes[self.position[name]]
        return node if is_standard(node, op_type) else None

    def element_type(self, name: str) -> int:
        known = self._types.get(name)
        return TensorProto.UNDEFINED if known is None else known.elem_type

    def may_be_float(self, name: str) -> bool:
        return self.element_type(name) in (TensorProto.UNDEFINED, *_FLOATS)

    def shape(self, name: str) -> list[int | None] | None:
        known = self._types.get(name)
        if known is None or not known.HasField("shape"):
            return None
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in known.shape.dim]
