"""Walking and editing protobuf graphs, for `fuse` and `unfuse`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import onnx

from onnx_light import OnnxLightError

Body = onnx.GraphProto | onnx.FunctionProto

STANDARD = ("", "ai.onnx")
_LARGEST_SHAPE_DATA = 64  # elements; shape inference reads no initializer larger than this


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    if not isinstance(model, onnx.ModelProto):
        raise OnnxLightError(f"expected an onnx.ModelProto (see onnx.load), got a {type(model).__name__}")
    result = onnx.ModelProto()
    result.CopyFrom(model)
    return result


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested(body: Body) -> Iterator[Body]:
    """`body` and every graph below it, innermost first, so that each can be edited when it is reached."""
    for node in body.node:
        for graph in subgraphs(node):
            yield from nested(graph)
    yield body


def output_names(body: Body) -> list[str]:
    return [value if isinstance(value, str) else value.name for value in body.output]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Every name that a node reads, with repeats, its subgraphs included."""
    yield from node.input
    for graph in subgraphs(node):
        yield from output_names(graph)
        for inner in graph.node:
            yield from reads(inner)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """An attribute that refers to one of the enclosing function's has the value None."""
    values = {a.name: None if a.ref_attr_name else onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()}


def set_nodes(body: Body, nodes: list[onnx.NodeProto]) -> None:
    stale = len(body.node)
    body.node.extend(nodes)  # copies them, and they may be among those deleted next
    del body.node[:stale]


def discard(entries: Any, unwanted: Callable[[Any], bool]) -> None:
    """Deletes from a repeated field in place, which spares copying the weights that stay."""
    for index in reversed(range(len(entries))):
        if unwanted(entries[index]):
            del entries[index]


def typed_graph(model: onnx.ModelProto) -> onnx.GraphProto:
    """The model's graph with inferred types, and without its weights, which may exceed protobuf's limit."""
    graph = model.graph
    bare = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    for field in ("node", "input", "output", "value_info"):
        getattr(bare.graph, field).extend(getattr(graph, field))
    inputs = {value.name for value in graph.input}
    for weight in graph.initializer:
        if weight.name in inputs:
            continue  # the caller may replace it
        if math.prod(weight.dims) <= _LARGEST_SHAPE_DATA and not weight.external_data:
            bare.graph.initializer.append(weight)
        bare.graph.input.append(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
    try:
        return onnx.shape_inference.infer_shapes(bare).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return bare.graph  # the declared types are enough for most rewrites
