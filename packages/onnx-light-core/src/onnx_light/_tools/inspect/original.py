"""The model as it was written, from which pieces are cut for another runtime."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._base.dtypes import DType
from ..._graph import Graph
from ..._load.external_files import tensors
from ..._load.model import load
from ..._load.tensors import TensorReader
from ..._plan.builder import Builder
from ..._plan.plan import Plan
from ..common import draws_random_numbers

_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention")
_CALLER = -1  # It stands for whoever reads the model's outputs, where the index of a node is expected.


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _captured(body: onnx.GraphProto) -> list[str]:
    """Returns the outer values that a subgraph uses."""
    inner = {item.name for item in (*body.input, *body.initializer)}
    inner.update(name for member in body.node for name in member.output)
    used = [*(name for member in body.node for name in _reads(member)), *(o.name for o in body.output)]
    return [name for name in used if name not in inner]


def _reads(node: onnx.NodeProto) -> list[str]:
    """Returns the node's inputs, and the outer values that its bodies use."""
    return [*filter(None, node.input), *(name for body in _bodies(node) for name in _captured(body))]


def _type_of(value: Any) -> onnx.TypeProto | None:
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(DType.of(value.dtype), value.shape)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(DType.of(value[0].dtype), None))
    return None


def can_feed(value: Any) -> bool:
    """Whether the value's ONNX type can be told from it."""
    return _type_of(value) is not None


@dataclass(frozen=True)
class Piece:
    """The nodes that compute `outputs` from `inputs` and the weights."""

    nodes: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Original:
    """It reads the file and not our graph, so that the other runtime can show a fault of our loader too."""

    def __init__(self, builder: Builder) -> None:
        self._proto, self._raw = builder.source.parse()
        self._schema_of = builder.registry.schema_of
        self._tensors = TensorReader(builder.source.external, builder.limits)
        self._functions = {(f.domain, f.name, f.overload): f for f in self._proto.functions}
        self._index(self._proto.graph, load(builder.source, builder.limits).graph)

    def _index(self, graph: onnx.GraphProto, loaded: Graph) -> None:
        self._graph = graph
        self._nodes = list(graph.node)
        self._reads = [_reads(node) for node in self._nodes]
        self._producers = {name: i for i, node in enumerate(self._nodes) for name in node.output if name}
        self._readers: dict[str, set[int]] = {output.name: {_CALLER} for output in graph.output}
        for index, names in enumerate(self._reads):
            for name in names:
                self._readers.setdefault(name, set()).add(index)
        self._weights = {tensor.name: index for index, tensor in enumerate(graph.initializer)}
        self._declared = {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}
        # The names of nodes come from the loader, which also names those that have none.
        self._names: dict[int, str] = {}
        self._loaded = {node.name: node for node in loaded.nodes}
        for node in loaded.nodes:
            made = (self._producers[value.name] for value in node.outputs if value.name in self._producers)
            self._names.update(dict.fromkeys(made, node.name))
        self._indices: dict[str, list[int]] = {}
        for index, name in self._names.items():
            self._indices.setdefault(name, []).append(index)

    def body(self, node_name: str, attribute: str) -> tuple[Original, dict[str, str]] | None:
        """Returns a node's subgraph, or None if the node is not in this graph.

        The dict has the values that the subgraph gets from here, by its own names for them. For a carried
        value, it names the initial one.
        """
        indices = self._indices.get(node_name, [])
        node = self._nodes[indices[0]] if len(indices) == 1 else None
        graphs = [item.g for item in node.attribute if item.name == attribute] if node else []
        if not node or not graphs:
            return None
        inner = copy.copy(self)
        inner._raw = {}
        inner._index(graphs[0], self._loaded[node_name].attributes[attribute])
        given = {info.name: name for info, name in zip(graphs[0].input, node.input, strict=False) if name}
        return inner, {name: name for name in _captured(graphs[0])} | given

    def takes(self, name: str) -> bool:
        """Returns whether the graph has an input of this name."""
        return any(info.name == name for info in self._graph.input)

    def as_declared(self, name: str, value: Any) -> Any:
        """Returns a Loop's counter or condition as a vector if its body declares it so."""
        is_vector = name in self._declared and len(self._declared[name].tensor_type.shape.dim) == 1
        return value.reshape(1) if is_vector and isinstance(value, np.ndarray) and not value.ndim else value

    def named_outputs(self, plan: Plan) -> list[dict[int, str]]:
        """Returns for each step, by position, those of its outputs that are values of the main graph."""
        # An inlined function's own values keep their names, which the main graph may use too.
        local = {name for f in self._functions.values() for node in f.node for name in node.output}
        places: dict[str, tuple[int, int]] = {}
        for index, step in enumerate(plan.steps):
            inlined = any(name not in self._indices for name in step.nodes)
            for position, name in enumerate(step.outputs):
                owner = self._names.get(self._producers.get(name, -1))
                doubtful = inlined or name in local
                if owner and (not doubtful or any(f"{n}/".startswith(f"{owner}/") for n in step.nodes)):
                    places[name] = index, position
        found: list[dict[int, str]] = [{} for _ in plan.steps]
        for name, (index, position) in places.items():
            found[index][position] = name
        return found

    def results_of(self, nodes: Iterable[str]) -> list[str]:
        """Returns the values that these nodes make for the rest of the model."""
        group = {found[0] for name in nodes if len(found := self._indices.get(name, [])) == 1}
        made = (name for index in sorted(group) for name in self._nodes[index].output)
        return [name for name in made if self._readers.get(name, set()) - group]

    def cut(self, outputs: Sequence[str], known: Collection[str]) -> Piece:
        """Goes back from the outputs to the nearest known values."""
        order: list[int] = []
        inputs = dict.fromkeys(name for name in outputs if name in known and name not in self._producers)
        seen: set[int] = set()
        pending = [(self._producers[name], False) for name in outputs if name in self._producers]
        while pending:
            index, finished = pending.pop()
            if finished:
                order.append(index)
            elif index not in seen:
                seen.add(index)
                pending.append((index, True))
                for name in self._reads[index]:
                    if name in known and name not in outputs:
                        inputs[name] = None
                    elif name in self._producers:
                        pending.append((self._producers[name], False))
        made = {name for index in order for name in self._nodes[index].output}
        return Piece(tuple(order), tuple(name for name in inputs if name not in made), tuple(outputs))

    def _within(self, nodes: Iterable[onnx.NodeProto], called: dict[Any, Any]) -> Iterator[onnx.NodeProto]:
        """Yields these nodes, those of their bodies, and those of functions, which it adds to `called`."""
        for node in nodes:
            yield node
            for body in _bodies(node):
                yield from self._within(body.node, called)
            key = node.domain, node.op_type, node.overload
            if key in self._functions and key not in called:
                called[key] = self._functions[key]
                yield from self._within(called[key].node, called)

    def _members(self, piece: Piece | None) -> Iterator[onnx.NodeProto]:
        return self._within(self._nodes if piece is None else (self._nodes[i] for i in piece.nodes), {})

    def is_random(self, piece: Piece | None = None) -> bool:
        """Whether the piece draws random numbers, or without one the whole model."""
        return any(draws_random_numbers(node, self._schema_of) for node in self._members(piece))

    def is_quantized(self, piece: Piece) -> bool:
        kinds = {node.op_type for node in self._members(piece)}
        return any("QuantizeLinear" in kind or kind.startswith(("QLinear", "QGemm")) for kind in kinds)

    def may_round_to_8_bits(self, piece: Piece) -> bool:
        """Whether correct runtimes may differ on it by a step of 8-bit rounding, which floats then carry."""
        for node in self._members(piece):
            if any(a.name == "accuracy_level" and a.i > 1 for a in node.attribute):
                return True
            if node.op_type in _QUANTIZERS and self._producers.get(node.input[0]) in piece.nodes:
                return True
        return False

    def _info(self, name: str, value: Any) -> onnx.ValueInfoProto:
        declared, kind = self._declared.get(name), _type_of(value)
        if declared is not None and not declared.HasField("tensor_type"):
            kind = declared
        elif declared is not None and kind is None:  # A declared shape need not hold for these inputs.
            kind = helper.make_tensor_type_proto(declared.tensor_type.elem_type, None)
        return onnx.ValueInfoProto(name=name, type=kind)

    def model(self, piece: Piece, values: Mapping[str, Any]) -> onnx.ModelProto:
        """Returns the piece as a model without other files. `values` has its inputs, and perhaps outputs."""
        whole, nodes = self._proto, [self._nodes[index] for index in piece.nodes]
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
        graph = model.graph
        graph.name = "piece"
        graph.node.extend(nodes)
        graph.input.extend(self._info(name, values[name]) for name in piece.inputs)
        graph.output.extend(self._info(name, values.get(name)) for name in piece.outputs)
        inner = (name for node in nodes for name in node.output if name not in piece.outputs)
        graph.value_info.extend(self._info(name, None) for name in inner if name in self._declared)
        used = {*piece.outputs, *(name for i in piece.nodes for name in self._reads[i])} - {*piece.inputs}
        for index in sorted(self._weights[name] for name in used if name in self._weights):
            graph.initializer.append(self._graph.initializer[index])
            if index in self._raw:
                graph.initializer[-1].raw_data = bytes(self._raw[index])
        graph.sparse_initializer.extend(t for t in self._graph.sparse_initializer if t.values.name in used)
        called: dict[Any, Any] = {}
        list(self._within(nodes, called))
        model.functions.extend(function for key, function in self._functions.items() if key in called)
        for tensor in tensors(model):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(self._tensors.read(tensor), tensor.name))
        return model
