"""A node as a NodeProto again, for code that is written against protobuf."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .._base.errors import Decline
from .._graph import Graph, Node
from .._graph.definitions import onnx_schema


def _attribute(node: Node, name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, Graph) or callable(value):
        raise Decline("it cannot be given a subgraph")
    if isinstance(value, list) and not value:
        schema = onnx_schema(node.domain, node.op_type, node.opset)
        declared = schema.attributes.get(name) if schema else None
        return onnx.AttributeProto(name=name, type=declared.type.value if declared else "INTS")
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, list) and isinstance(value[0], np.ndarray):
        value = [numpy_helper.from_array(item) for item in value]
    return helper.make_attribute(name, value)


def node_proto(node: Node, *, numbered: bool = False) -> onnx.NodeProto:
    """With `numbered`, its values are called input0, input1, ... and output0, ..., which are unique."""
    inputs = [
        "" if value is None else f"input{i}" if numbered or not value.name else value.name
        for i, value in enumerate(node.inputs)
    ]
    outputs = [f"output{i}" if numbered else value.name for i, value in enumerate(node.outputs)]
    proto = helper.make_node(node.op_type, inputs, outputs, node.name, domain=node.domain)
    proto.attribute.extend(_attribute(node, name, value) for name, value in node.attributes.items())
    return proto


def input_types(node: Node) -> list[onnx.TypeProto]:
    return [
        helper.make_tensor_type_proto(
            value.dtype,
            None if value.shape is None else [d if isinstance(d, int) else None for d in value.shape],
        )
        if value is not None and value.dtype
        else onnx.TypeProto()
        for value in node.inputs
    ]
