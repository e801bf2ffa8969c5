"""Hands the nodes that a plugin claims over to it, as standard ONNX models without cycles between them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence

import onnx
from onnx import helper

from .._base.dtypes import DType
from .._export.writer import write_graphs
from .._graph import Graph, Node, Value
from .._graph.definitions import definition
from .._plugins.library import SUBGRAPH, Library
from .._rewrite import Editor, Phase, Rewrite

_LEAST_IR_VERSION = 7


def _can_hand_over(editor: Editor, node: Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value and (value.name or value.uses)]
    return (
        definition(node.domain, node.op_type, node.opset) is not None
        and not node.subgraphs()
        and all(value.dtype not in (DType.UNDEFINED, DType.STRING) for value in values)
        and not editor.guard(node)
    )


def _regions(nodes: Sequence[Node], is_claimed: Callable[[Node], bool]) -> list[list[Node]]:
    """Takes nodes in running order, and returns the claimed ones in groups, the last group first.

    A node's depth counts how often the way to the outputs changes between claimed and other nodes. Depths
    never grow along an edge, so no path leaves a group of one depth and comes back to it.
    """
    claimed = {node: is_claimed(node) for node in nodes}
    depths: dict[Node, int] = {}
    for node in reversed(nodes):
        readers = [reader for value in node.outputs for reader in value.consumers]
        later = [depths[reader] + (claimed[reader] != claimed[node]) for reader in readers]
        depths[node] = max([int(not claimed[node]), *later])
    groups: dict[int, list[Node]] = {}
    for node in filter(claimed.get, nodes):
        groups.setdefault(depths[node], []).append(node)
    return [groups[depth] for depth in sorted(groups)]


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    sizes = None if value.shape is None else [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_value_info(name, value.dtype, sizes)


def _as_model(region: list[Node], inputs: list[Value], outputs: list[Value]) -> onnx.ModelProto:
    twins: dict[Value, Value] = {}

    def twin(value: Value) -> Value:
        if value not in twins:
            twins[value] = Value(value.name, value.dtype, value.shape)
            twins[value].constant = value.constant
        return twins[value]

    graph = Graph()
    graph.inputs = list(map(twin, inputs))
    for position, node in enumerate(region):
        own = copy.copy(node)
        own.inputs, own.outputs = [x and twin(x) for x in node.inputs], list(map(twin, node.outputs))
        for value in own.outputs:
            value.producer = own
        graph.add(own, position)
    graph.set_outputs(map(twin, outputs))
    interface = helper.make_graph(
        [],
        region[0].name,
        [_declared(f"input{index}", value) for index, value in enumerate(inputs)],
        [_declared(f"output{index}", value) for index, value in enumerate(outputs)],
    )
    imports = [helper.make_opsetid("", max([1, *(node.opset for node in region if not node.domain)]))]
    model = helper.make_model(interface, opset_imports=imports)
    write_graphs(model, [graph], {})
    model.ir_version = max(_LEAST_IR_VERSION, helper.find_min_ir_version_for(model.opset_import, True))
    return model


def claiming(library: Library) -> Rewrite:
    """Returns the rewrite that makes one step of each region. Constants have been folded by then."""
    hooks = library.hooks
    assert hooks is not None

    def apply(editor: Editor) -> None:
        def is_claimed(node: Node) -> bool:
            return _can_hand_over(editor, node) and any(hooks.onnx_light_claims(node=node))

        for region in _regions(list(editor.nodes()), is_claimed):
            members = set(region)
            read = dict.fromkeys(value for node in region for value in node.inputs if value)
            inputs = [value for value in read if value.constant is None and value.producer not in members]
            made = [value for node in region for value in node.outputs]
            outputs = [value for value in made if value.is_output or not members.issuperset(value.readers)]
            compiled = hooks.onnx_light_compile(model=_as_model(region, inputs, outputs))
            if compiled is not None:
                editor.current = region[0]
                step = editor.op(SUBGRAPH, *inputs, domain=library.name, outputs=len(outputs), run=compiled)
                editor.replace(outputs, step.producer.outputs if step.producer else [])

    return Rewrite("claim", apply, Phase.SIMPLIFY + 1)
