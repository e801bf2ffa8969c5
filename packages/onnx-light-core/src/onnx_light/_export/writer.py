"""Writes graphs into a ModelProto. What the graphs do not hold, such as metadata, stays as it is there."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from .._base.dtypes import Array
from .._graph import Graph, Node, Value, canonical_domain
from .._graph.graph import SMALL
from .._load.graphs import read_opsets
from .._load.protos import input_types, node_proto
from .opsets import upgraded
from .reader import Body, names_of, subgraphs

Origins = Mapping[Node, onnx.NodeProto | None]
Owner = onnx.ModelProto | onnx.FunctionProto

_DEFAULT_OPSET = 18  # for a model that imports no standard operators
FIRST_IR_WITH_PLAIN_INITIALIZERS = 4  # Before it, every initializer must be an input too.


def write_model(graph: Graph, original: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a session's graph as a model with the metadata and the interface of the one it was loaded from.

    Functions are inlined by then, and an input that has a default has become a constant.
    """
    model = onnx.ModelProto()
    model.CopyFrom(original)
    model.ClearField("functions")
    for field in ("node", "initializer", "sparse_initializer", "value_info"):
        model.graph.ClearField(field)
    fed = {value.name for value in graph.inputs}
    _discard(model.graph.input, lambda entry: entry.name not in fed)
    write_graphs(model, [graph], {})
    # For an operator outside ONNX's own domain, an annotation may be all that tells its outputs' types.
    foreign = {name for node in model.graph.node if canonical_domain(node.domain) for name in node.output}
    model.graph.value_info.extend(info for info in original.graph.value_info if info.name in foreign)
    return model


def write_graphs(model: onnx.ModelProto, graphs: Sequence[Graph], origins: Origins) -> None:
    """Replaces the nodes of the main graph, and then of each function, by those of these graphs.

    A node that has an origin is written as that was, with its current inputs. If any node has a later opset
    than the model, all are converted to that one.
    """
    owners: list[Owner] = [model, *model.functions]
    needs = [_needed_opsets(graph, origins) for graph in graphs]
    opsets = [standard_opset(model, owner) for owner in owners]
    if any(needed.get("", 0) > opset for needed, opset in zip(needs, opsets, strict=True)):
        newest = max(*opsets, *(needed.get("", 0) for needed in needs))
        opsets = [newest] * len(owners)
        _raise_opset(model, newest)
    writer = _Writer(model, origins)
    for owner, graph, needed, opset in zip(owners, graphs, needs, opsets, strict=True):
        # A runtime that inlines a function looks for the function's domains among the model's.
        for importer, (domain, version) in itertools.product((owner, model), needed.items()):
            if domain not in read_opsets(importer.opset_import):
                importer.opset_import.append(helper.make_opsetid(domain, version if domain else opset))
        writer.write_root(graph, owner, opset)


def standard_opset(model: onnx.ModelProto, owner: Owner) -> int:
    """Returns the opset of ai.onnx in the model or in one of its functions."""
    imports = (read_opsets(found.opset_import).get("") for found in (owner, model, *model.functions))
    return next(filter(None, imports), _DEFAULT_OPSET)


def _raise_opset(model: onnx.ModelProto, opset: int) -> None:
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for entry in imports:
            if not canonical_domain(entry.domain):
                entry.version = opset
    oldest_ir = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, oldest_ir)


def _needed_opsets(graph: Graph, origins: Origins) -> dict[str, int]:
    """Returns the latest opset of each domain among the nodes that have no origin."""
    opsets: dict[str, int] = {}
    for part in graph.walk():
        for node in part.nodes:
            if node not in origins:
                opsets[node.domain] = max(node.opset, opsets.get(node.domain, 0))
    return opsets


def _discard(entries: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """Deletes from a repeated field in place, which spares copying the weights that stay."""
    for index in reversed(range(len(entries))):
        if is_unwanted(entries[index]):
            del entries[index]


def _defined_names(body: Body) -> set[str]:
    names = {*names_of(body.input), *(name for node in body.node for name in node.output)}
    if isinstance(body, onnx.GraphProto):
        names.update(tensor.name for tensor in body.initializer)
        names.update(tensor.values.name for tensor in body.sparse_initializer)
    return names


def _all_names(body: Body) -> set[str]:
    names = {*_defined_names(body), *names_of(body.output), *names_of(body.value_info)}
    return names.union(*(_all_names(graph) for node in body.node for graph in subgraphs(node)))


def _unique(name: str, taken: set[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(len(taken))))
    found = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(found)
    return found


class _Writer:
    def __init__(self, model: onnx.ModelProto, origins: Origins) -> None:
        self._origins = origins
        self._by_name = {node.name: origin for node, origin in origins.items() if origin and node.sources}
        self._opset = 0
        self._root: Body = model.graph
        self._weights: dict[Hashable, tuple[str, Array]] = {}
        """The large constants of the main graph by where they lie. Each entry keeps its place occupied."""
        self._has_plain_initializers = model.ir_version >= FIRST_IR_WITH_PLAIN_INITIALIZERS
        self._taken = set().union(*map(_all_names, (model.graph, *model.functions)))

    def _new_name(self, name: str) -> str:
        return _unique(name or "constant", self._taken)

    def write_root(self, graph: Graph, owner: Owner, opset: int) -> None:
        self._opset = opset
        self._root = owner if isinstance(owner, onnx.FunctionProto) else owner.graph
        self._write(graph, self._root, {})

    def _constant(self, name: str, array: Array, body: Body, nodes: list[onnx.NodeProto]) -> str:
        """Stores a constant where `body` sees it, and returns its name."""
        if array.nbytes > SMALL and isinstance(self._root, onnx.GraphProto) and self._has_plain_initializers:
            # Each subgraph has a value of its own for an outer weight, which must still be stored once.
            place = array.ctypes.data, array.dtype, array.shape, array.strides
            if place not in self._weights:
                self._weights[place] = self._new_name(name), array
                self._root.initializer.append(numpy_helper.from_array(array, self._weights[place][0]))
            return self._weights[place][0]
        tensor = numpy_helper.from_array(array, self._new_name(name))
        if isinstance(body, onnx.GraphProto) and self._has_plain_initializers:
            body.initializer.append(tensor)
        else:
            nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        return tensor.name

    def _write(self, graph: Graph, body: Body, outer: Mapping[Value, str]) -> None:
        """`outer` has the names of the captured values."""
        names = self._name_values(graph, body) | dict(outer)
        self._drop_unused(body, set(names.values()))
        nodes: list[onnx.NodeProto] = []

        def name_of(value: Value | None) -> str:
            if value is not None and value not in names and value.constant is not None:
                names[value] = self._constant(value.name, value.constant, body, nodes)
            return "" if value is None else names[value]

        node_names = {origin.name for node in graph.nodes if (origin := self._origins.get(node))}
        for node in graph.nodes:
            if node in self._origins and self._origins[node] is None:
                continue  # It stands for an initializer.
            inputs = [name_of(value) for value in node.inputs]
            count = len(inputs) - node.captures
            proto = self._node(node, inputs[:count], [names[value] for value in node.outputs], node_names)
            for inner, inner_body in zip(node.subgraphs(), subgraphs(proto), strict=True):
                captured = {value: inputs[count + index] for index, value in inner.captured.items()}
                self._write(inner, inner_body, captured)
            if canonical_domain(proto.domain):
                nodes.append(proto)
            else:
                nodes += upgraded(proto, input_types(node), node.opset, self._opset, self._new_name)
        for name, value in dict(zip(names_of(body.output), graph.outputs, strict=False)).items():
            if (source := name_of(value)) != name:
                nodes.append(helper.make_node("Identity", [source], [name]))
        del body.node[:]
        body.node.extend(nodes)

    def _name_values(self, graph: Graph, body: Body) -> dict[Value, str]:
        """The body's own names go to the values that have them or took them over. Others are made unique."""
        names = dict(zip(graph.inputs, names_of(body.input), strict=True))
        names |= {
            value: value.name for node in graph.nodes if node in self._origins for value in node.outputs
        }
        kept = set(names.values())
        for value, name in zip(graph.outputs, names_of(body.output), strict=False):
            if value.producer in graph.nodes and value not in names and name not in kept:
                names[value] = name
                kept.add(name)
        vacated = _defined_names(body) - kept - set(names_of(body.output))
        for value in (value for node in graph.nodes for value in node.outputs if value not in names):
            if value.name in vacated or not value.name:
                vacated.discard(value.name)
                names[value] = value.name
            else:
                names[value] = self._new_name(value.name)
        return names

    def _drop_unused(self, body: Body, names: set[str]) -> None:
        gone = _defined_names(body) - names
        _discard(body.value_info, lambda info: info.name in gone)
        if isinstance(body, onnx.GraphProto):
            _discard(body.initializer, lambda tensor: tensor.name in gone)
            _discard(body.sparse_initializer, lambda tensor: tensor.values.name in gone)

    def _node(self, node: Node, inputs: list[str], outputs: list[str], taken: set[str]) -> onnx.NodeProto:
        """Returns the node with subgraphs that are still to be written."""
        if origin := self._origins.get(node):
            proto = onnx.NodeProto()
            proto.CopyFrom(origin)
            if inputs != origin.input[: len(inputs)] or any(origin.input[len(inputs) :]):
                proto.input[:] = inputs  # Otherwise it keeps its omitted last inputs.
            return proto
        plain = {name: item for name, item in node.attributes.items() if not isinstance(item, Graph)}
        proto = node_proto(
            Node(_unique(node.name, taken), node.domain, node.op_type, node.opset, [], [], plain)
        )
        proto.input.extend(inputs)
        proto.output.extend(outputs)
        for name, item in node.attributes.items():
            if isinstance(item, Graph):
                interface = helper.make_graph(
                    [],
                    f"{node.name}/{name}",
                    self._declare(item.inputs, item.declared_input_shapes),
                    self._declare(item.outputs, item.declared_shapes),
                )
                proto.attribute.append(helper.make_attribute(name, interface))
        replaced = [self._by_name[name] for name in node.sources if name in self._by_name]
        if texts := [origin.doc_string for origin in replaced if origin.doc_string]:
            proto.doc_string = "\n".join(texts)
        for key, text in {entry.key: entry.value for old in replaced for entry in old.metadata_props}.items():
            proto.metadata_props.add(key=key, value=text)
        return proto

    def _declare(self, values: Iterable[Value], shapes: Iterable[Any]) -> list[onnx.ValueInfoProto]:
        declared = []
        for value, shape in itertools.zip_longest(values, shapes):
            declared.append(onnx.ValueInfoProto(name=self._new_name(value.name)))
            if value.dtype:
                declared[-1].type.CopyFrom(helper.make_tensor_type_proto(value.dtype, shape))
        return declared
