"""Spells a standard node at a later opset."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import onnx
from onnx import helper, version_converter

from .._base.errors import ModelError
from .._graph.definitions import onnx_defaults, onnx_schema
from .reader import subgraphs


@functools.lru_cache(maxsize=4096)
def _interface(op_type: str, opset: int) -> object:
    """Most new versions of an operator only add element types, which leaves this the same."""
    definition = onnx_schema("", op_type, opset)
    if definition is None:
        return None
    inputs = [formal.name for formal in definition.inputs]
    return inputs, len(definition.outputs), set(definition.attributes), onnx_defaults("", op_type, opset)


def is_spelled_alike(op_type: str, opset: int, other: int) -> bool:
    """Returns whether a node of this operator is written the same way, and means the same, at both opsets."""
    interface = _interface(op_type, opset)
    return interface is not None and interface == _interface(op_type, other)


def upgraded(
    node: onnx.NodeProto,
    input_types: Sequence[onnx.TypeProto],
    opset: int,
    target: int,
    new_name: Callable[[str], str],
) -> list[onnx.NodeProto]:
    """Returns the nodes that mean at `target` what this one means at `opset`."""
    interface = _interface(node.op_type, opset)
    if opset >= target or node.op_type == "Constant" or interface in (None, _interface(node.op_type, target)):
        return [node]
    problem = f"node {node.name!r} ({node.op_type}) cannot be converted from opset {opset} to {target}"
    if any(subgraphs(node)) or any(attribute.ref_attr_name for attribute in node.attribute):
        raise ModelError(f"{problem}: it has a subgraph, or takes an attribute from its function")
    types = {name: found for name, found in zip(node.input, input_types, strict=False) if name}
    inputs = [helper.make_value_info(name, found) for name, found in types.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    alone = helper.make_model(
        helper.make_graph([node], "alone", inputs, outputs), opset_imports=[helper.make_opsetid("", opset)]
    )
    try:
        graph = version_converter.convert_version(alone, target).graph
    except (
        RuntimeError,
        ValueError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ModelError(f"{problem}: {error}") from error

    nodes = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    nodes += graph.node
    # The converter numbers its own values from the start each time.
    names = {name: name for name in ("", *node.input)}
    names |= {made.name: wanted.name for made, wanted in zip(graph.output, outputs, strict=True)}
    for made in nodes:
        names |= {
            name: new_name(f"{outputs[0].name}/{made.op_type}") for name in made.output if name not in names
        }
        made.input[:] = [names[name] for name in made.input]
        made.output[:] = [names[name] for name in made.output]
        made.ClearField("name")
    main = next((made for made in nodes if made.op_type == node.op_type), nodes[-1])
    main.name, main.doc_string = node.name, node.doc_string
    del main.metadata_props[:]
    main.metadata_props.extend(node.metadata_props)
    return nodes
