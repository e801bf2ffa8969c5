"""A whole model: its graph, with the inputs and outputs that one plan is to have."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .._base.dtypes import DType
from .._base.errors import Decline, InputError, ModelError, suggest
from .._graph import Dim, Graph, Node, Symbolic, Value, ValueType
from .._graph.definitions import definition, onnx_schema
from .._limits import Limits
from .graphs import GraphReader, Scope, read_opsets
from .messages import FunctionProto
from .source import Source
from .tensors import TensorReader
from .types import read_type

if TYPE_CHECKING:
    import onnx


@dataclass(eq=False, repr=False)
class LoadedModel:
    """The graph of one plan, and what the model shows to its users."""

    graph: Graph
    inputs: dict[str, ValueType]
    """Those of the graph, in order."""
    defaulted: dict[str, ValueType]
    """Inputs that have an initializer and were made constants."""
    outputs: list[tuple[str, ValueType]]
    """As the model declares them."""
    value_names: list[str]
    opsets: dict[str, int]
    metadata: dict[str, object]
    _reader: GraphReader

    def inferred_outputs(self) -> list[tuple[str, ValueType]]:
        """Returns `outputs` with what is known of the graph's by now."""
        pairs = zip(self.outputs, self.graph.outputs, strict=True)
        return [(name, _refined(declared, value)) for (name, declared), value in pairs]

    def standard_body(self, node: Node) -> tuple[list[Node], list[Value]] | None:
        """Returns the nodes by which ONNX itself defines this operator, if it does."""
        operator = node.domain, node.op_type, node.opset
        schema = definition(*operator) and onnx_schema(*operator)
        if schema is None:
            return None
        from .protos import input_types, node_proto

        try:
            proto = node_proto(node, numbered=True)
        except Decline:
            return None
        opset, data = node.opset, b""
        if versions := [v for v in schema.function_opset_versions if v <= opset]:
            data = schema.get_function_with_opset_version(max(versions))
        elif versions := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:
            types = [item.SerializeToString() for item in input_types(node)]
            data = schema.get_context_dependent_function_with_opset_version(
                max(versions), proto.SerializeToString(), types
            )
        if not data:
            return None
        scope = Scope({**self.opsets, node.domain: opset})
        defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
        given = {name: (a, scope) for name, a in (defaults | {a.name: a for a in proto.attribute}).items()}
        return self._reader.instantiate(FunctionProto.FromString(data), node, given, scope)


def _refined(declared: ValueType, value: Value) -> ValueType:
    """Returns an output's type. Where the two differ, inference is right and the declaration is stale."""
    if declared.kind not in ("tensor", "unknown") or not value.dtype:
        return declared
    if value.shape is None:
        return ValueType("tensor", value.dtype, declared.shape)
    declared_sizes = declared.shape or ()
    if len(declared_sizes) != len(value.shape):
        declared_sizes = (None,) * len(value.shape)
    return ValueType("tensor", value.dtype, tuple(map(_output_size, declared_sizes, value.shape)))


def _output_size(declared: int | str | None, inferred: Dim) -> int | str | None:
    if isinstance(inferred, int):
        return inferred
    if declared is not None:
        return declared
    return None if inferred.is_anonymous else inferred.symbol


def input_value(name: str, declared: ValueType, trust_names: bool) -> Value:
    if declared.kind != "tensor":
        return Value(name)
    if declared.shape is None:
        return Value(name, declared.dtype)
    return Value(name, declared.dtype, tuple(_input_size(dim, trust_names) for dim in declared.shape))


def _input_size(declared: int | str | None, trust_names: bool) -> Dim:
    if isinstance(declared, int):
        return declared
    if declared and trust_names and not declared.startswith("?"):  # Exporters write "?" for any size.
        return Symbolic.named(declared)
    return Symbolic.fresh()


def _declared_inputs(graph: onnx.GraphProto) -> dict[str, ValueType]:
    declared = {info.name: read_type(info.type) for info in graph.input}
    are_text = all(isinstance(name, str) and name for name in declared)
    if len(declared) != len(graph.input) or not are_text:
        raise ModelError("the names of its inputs are not all different, or not all text")
    return declared


def _metadata(proto: onnx.ModelProto) -> dict[str, object]:
    return {
        "producer_name": proto.producer_name,
        "graph_name": proto.graph.name,
        "graph_description": proto.graph.doc_string,
        "domain": proto.domain,
        "description": proto.doc_string,
        "version": proto.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in proto.metadata_props},
    }


def load(
    source: Source,
    limits: Limits,
    *,
    outputs: Sequence[str] | None = None,
    overridden: Collection[str] = (),
    trust_names: bool = True,
    any_shape: Collection[str] = (),
) -> LoadedModel:
    """Reads the model.

    `outputs` may name any value of the main graph. Initializers are constants unless `overridden`.
    With `trust_names`, input dimensions that share a name are taken to be equal, and the plan checks that.
    The inputs in `any_shape` lose their declared shape.
    """
    proto, weights = source.parse()
    # Annotations speak of the declared input types, and are stale once those are replaced.
    reader = GraphReader(
        TensorReader(source.external, limits), proto.functions, limits, annotated=not source.input_types
    )
    scope, graph = Scope(read_opsets(proto.opset_import)), Graph()
    constants = reader.read_constants(proto.graph, weights)
    declared = _declared_inputs(proto.graph)
    if not all(isinstance(info.name, str) for info in proto.graph.output):
        raise ModelError("the name of an output is not UTF-8 text")
    for name in overridden:
        if name in constants:
            declared.setdefault(name, ValueType("tensor", DType.of(constants[name].dtype)))
            del constants[name]
    declared |= source.input_types
    declared |= {name: replace(declared[name], shape=None) for name in any_shape}
    inputs = {name: found for name, found in declared.items() if name not in constants}
    graph.inputs = [
        scope.define(name, input_value(name, found, trust_names)) for name, found in inputs.items()
    ]
    for name, array in constants.items():
        scope.define(name, Value.of(array, name))
    reader.read_body(proto.graph, graph, scope, [info.name for info in proto.graph.output])
    if outputs is not None:
        for name in outputs:
            if name not in scope.names:
                raise InputError(f"the model has no value {name!r}.{suggest(name, map(str, scope.names))}")
        graph.set_outputs(scope.names[name] for name in outputs)
    return LoadedModel(
        graph=graph,
        inputs=inputs,
        defaulted={name: found for name, found in declared.items() if name in constants},
        outputs=[(info.name, read_type(info.type)) for info in proto.graph.output],
        value_names=list(scope.names),
        opsets=dict(scope.opsets),
        metadata=_metadata(proto),
        _reader=reader,
    )
