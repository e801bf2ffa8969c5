"""Reads a model in order to write it back, which needs no weights, no kernels and no inlining."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import onnx

from .._base.dtypes import Array, DType
from .._base.errors import ModelError
from .._choose import meanings
from .._graph import Graph, Node, Symbolic, Value, canonical_domain
from .._graph.attribute_forms import normalize_attributes
from .._infer import Inference
from .._limits import Limits
from .._load.external import ExternalFiles
from .._load.graphs import GraphReader, Scope, read_opsets
from .._load.model import input_value
from .._load.old_operators import FIRST_MODERN_OPSET
from .._load.tensors import TensorReader
from .._load.types import read_type, tensor_dtype

Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto
Types: TypeAlias = tuple[tuple[DType, tuple[int | None, ...] | None], ...]

OPAQUE = "onnx_light.opaque"
"""The domain of weights, and of nodes that we cannot interpret. No pattern matches them."""
_LARGEST_READ = 1024  # Inference and patterns need no initializer with more elements than this.


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_of(entries: Iterable[str | onnx.ValueInfoProto]) -> list[str]:
    """Returns the names of a graph's or a function's inputs or outputs."""
    return [entry if isinstance(entry, str) else entry.name for entry in entries]


class VerbatimReader(GraphReader):
    """Every node of the model becomes one node of the graph, and so does every initializer."""

    def __init__(self, model: onnx.ModelProto, inference: Inference) -> None:
        super().__init__(TensorReader(ExternalFiles(None), Limits()), (), Limits(), annotated=True)
        self.origins: dict[Node, onnx.NodeProto | None] = {}
        """What each node was read from. None stands for an initializer."""
        self._opsets = read_opsets(model.opset_import)
        self._inference = inference
        self._constants: dict[Value, Array] = {}
        self._local = {(canonical_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._call_types: dict[tuple[int, Types], Types] = {}
        self._open_calls: set[int] = set()

    def read(self, body: Body, input_types: Types = ()) -> Graph:
        """Returns the main graph or a function's body, inferred."""
        graph = Graph()
        own = read_opsets(body.opset_import) if isinstance(body, onnx.FunctionProto) else {}
        self._fill(graph, body, Scope(self._opsets | own))
        _set_types(graph.inputs, input_types)
        self._infer(graph)
        return graph

    def _subgraph(
        self, proto: onnx.GraphProto, outer: Scope, captures: dict[Value, int], owner: object
    ) -> Graph:
        graph = Graph()
        scope = replace(outer, names={}, depth=self._deeper(outer, owner), outer=(outer, captures, graph))
        self._fill(graph, proto, scope)
        for value in graph.inputs:
            value.shape = None  # A carried value may outgrow its declared shape.
        return graph

    def _fill(self, graph: Graph, body: Body, scope: Scope) -> None:
        annotations = list(body.value_info)
        if isinstance(body, onnx.GraphProto):
            graph.inputs = [input_value(x.name, read_type(x.type), trust_names=False) for x in body.input]
            annotations += body.output
        else:
            graph.inputs = [Value(name) for name in body.input]
        for value in graph.inputs:
            scope.define(value.name, value)
        nodes = list(self._initializers(body, scope)) if isinstance(body, onnx.GraphProto) else []
        dtypes = {info.name: tensor_dtype(info.type) for info in annotations}
        for proto in body.node:
            outputs = [
                scope.define(name, Value(name, dtypes.get(name, DType.UNDEFINED))) for name in proto.output
            ]
            while outputs and not outputs[-1].name:
                outputs.pop()
            domain, name = (
                canonical_domain(proto.domain),
                proto.name or f"{proto.op_type}_{len(self.origins)}",
            )
            nodes.append(Node(name, domain, proto.op_type, scope.opset(domain, name), [], outputs, {}))
            self.origins[nodes[-1]] = proto
        for position, node in enumerate(nodes):
            if (origin := self.origins[node]) is not None:
                self._read_node(origin, node, scope)
            graph.add(node, position)
        graph.set_outputs(self._lookup(scope, name, "the graph's output") for name in names_of(body.output))
        # What nothing reads counts as a further output, so that no rewrite drops it.
        unread = [value for node in nodes for value in node.outputs if value.name and not value.uses]
        graph.set_outputs([*graph.outputs, *unread])
        graph.sort()

    def _initializers(self, body: onnx.GraphProto, scope: Scope) -> Iterator[Node]:
        dense = [(tensor, tuple(tensor.dims), True) for tensor in body.initializer]
        sparse = [(tensor.values, tuple(tensor.dims), False) for tensor in body.sparse_initializer]
        for tensor, shape, is_dense in dense + sparse:
            if tensor.name in scope.names:  # It is the default of an input, which a feed may replace.
                continue
            value = scope.define(tensor.name, Value(tensor.name, DType(tensor.data_type), shape))
            if is_dense and not tensor.external_data and math.prod(shape) <= _LARGEST_READ:
                self._constants[value] = self._tensors.read(tensor)
            node = Node(tensor.name, OPAQUE, "Initializer", 1, [], [value], {})
            node.sources = ()
            self.origins[node] = None
            yield node

    def _read_node(self, proto: onnx.NodeProto, node: Node, scope: Scope) -> None:
        node.inputs = [self._lookup(scope, name, node) if name else None for name in proto.input]
        while node.inputs and node.inputs[-1] is None:
            node.inputs.pop()
        captures: dict[Value, int] = {}
        for attribute in proto.attribute:
            if attribute.HasField("g"):
                node.attributes[attribute.name] = self._subgraph(attribute.g, scope, captures, node)
            for index, graph in enumerate(attribute.graphs):
                node.attributes[f"{attribute.name}[{index}]"] = self._subgraph(graph, scope, captures, node)
        node.inputs += captures
        node.captures = len(captures)
        try:
            if any(attribute.ref_attr_name for attribute in proto.attribute):
                node.domain = OPAQUE
            elif (node.domain, node.op_type, len(node.outputs)) == ("", "Constant", 1):
                self._constants[node.outputs[0]] = self._constant(proto, scope, node.name)
                node.domain, node.sources = OPAQUE, ()
            else:
                for attribute in proto.attribute:
                    if not attribute.HasField("g") and not attribute.graphs:
                        node.attributes[attribute.name] = self._attribute(attribute, scope, {}, node)
                normalize_attributes(node)
                if not node.domain and (self._called_by(node) or not _has_known_meaning(node)):
                    node.domain = OPAQUE
        except ModelError:  # For example, its tensor is in an external file.
            node.domain = OPAQUE

    def _infer(self, graph: Graph) -> None:
        for node in graph.nodes:
            self._inference.enter(node)
            for inner in node.subgraphs():
                for index, value in inner.captured.items():
                    value.constant = node.input(len(node.inputs) - node.captures + index).constant
                self._infer(inner)
            if function := self._called_by(node):
                _set_types(node.outputs, self._result_types(function, _types_of(node.inputs)))
            elif node.outputs and (array := self._constants.get(node.outputs[0])) is not None:
                value, known = node.outputs[0], Value.of(array)
                value.constant, value.dtype, value.shape = known.constant, known.dtype, known.shape
            else:
                try:
                    self._inference.infer(node)
                except ModelError:  # It is malformed, which whoever runs the model will report.
                    node.domain = OPAQUE

    def _called_by(self, node: Node) -> onnx.FunctionProto | None:
        origin = self.origins[node]
        return origin and self._local.get((canonical_domain(origin.domain), origin.op_type, origin.overload))

    def _result_types(self, function: onnx.FunctionProto, input_types: Types) -> Types:
        key = id(function), input_types
        if key not in self._call_types and id(function) not in self._open_calls:
            self._open_calls.add(id(function))
            self._call_types[key] = _types_of(self.read(function, input_types).outputs)
            self._open_calls.remove(id(function))
        return self._call_types.get(key, ())


def _has_known_meaning(node: Node) -> bool:
    if meanings.version_doubt("", node.op_type, node.opset):
        return False
    if node.opset < FIRST_MODERN_OPSET and (node.attributes.get("broadcast") or node.op_type == "PRelu"):
        return False  # Its operands do not line up as NumPy's do.
    return node.attributes.keys() <= (meanings.onnx_attributes("", node.op_type, node.opset) or set())


def _types_of(values: Sequence[Value | None]) -> Types:
    """Symbolic sizes are left out, so that calls of a function share one answer."""
    types = []
    for value in values:
        shape = value.shape if value else None
        sizes = None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape)
        types.append((value.dtype if value else DType.UNDEFINED, sizes))
    return tuple(types)


def _set_types(values: list[Value], types: Types) -> None:
    for value, (dtype, sizes) in zip(values, types, strict=False):
        value.dtype = dtype or value.dtype
        if sizes is not None:
            value.shape = tuple(Symbolic.fresh() if size is None else size for size in sizes)
