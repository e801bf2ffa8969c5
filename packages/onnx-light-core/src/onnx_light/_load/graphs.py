"""Reads a GraphProto or FunctionProto into nodes and values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.dtypes import Array, DType
from .._base.errors import ModelError
from .._graph import Graph, Node, Value, canonical_domain
from .._graph.attribute_forms import normalize_attributes
from .._graph.definitions import newest_opset
from .._graph.graph import in_running_order
from .._limits import Limits
from .functions import Functions
from .messages import AttributeProto, TypeProto
from .old_operators import FIRST_MODERN_OPSET, prepare_upgrade
from .tensors import TensorReader
from .types import read_type, tensor_dtype

if TYPE_CHECKING:
    import onnx

_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
_CONSTANT_ATTRIBUTES = frozenset(
    ["value", "sparse_value", *_CONSTANT_DTYPES, *(f"{name}s" for name in _CONSTANT_DTYPES)]
)
_OMITTED = Value("")  # a function's input that the call leaves out


@dataclass(eq=False, repr=False)
class Scope:
    """The names that one graph or function body can see."""

    opsets: Mapping[str, int]
    names: dict[str, Value] = field(default_factory=dict)
    prefix: str = ""  # of node names, inside a function
    arguments: Mapping[str, tuple[AttributeProto, Scope]] = field(default_factory=dict)
    calls: tuple[str, ...] = ()  # the functions it is inside
    depth: int = 0
    # For a subgraph: the scope around it, the values its node captures from there, and the graph itself.
    outer: tuple[Scope, dict[Value, int], Graph] | None = None

    def find(self, name: str) -> Value | None:
        """Returns the value of this name. One from an outer graph is captured, or copied if constant."""
        if name in self.names or self.outer is None:
            return self.names.get(name)
        scope, captures, graph = self.outer
        value = scope.find(name)
        if value is None or value is _OMITTED:
            return value
        if value.constant is not None:
            inner = Value.of(value.constant, name)
        else:
            position = captures.setdefault(value, len(captures))
            inner = graph.captured.setdefault(position, Value(name))
        self.names[name] = inner
        return inner

    def define(self, name: str, value: Value) -> Value:
        if name in self.names:
            raise ModelError(f"the value {name!r} is defined twice")
        if name:
            self.names[name] = value
        return value

    def define_constant(self, name: str, array: Array) -> None:
        """As in onnxruntime, the last constant of a name replaces the earlier ones for all readers."""
        if name in self.names and self.names[name].constant is not None:
            del self.names[name]
        self.define(name, Value.of(array, name))

    def opset(self, domain: str, node: str) -> int:
        """As in onnxruntime, a domain that is not imported has its newest opset."""
        if domain in self.opsets:
            return self.opsets[domain]
        if not self.opsets:
            raise ModelError(f"node {node!r} needs an opset of {domain or 'ai.onnx'}, and none is imported")
        return newest_opset(domain) or 1


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(entry.domain): min(entry.version, 2**31 - 1) for entry in imports}


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


class GraphReader:
    def __init__(
        self,
        tensors: TensorReader,
        functions: Iterable[onnx.FunctionProto],
        limits: Limits,
        *,
        annotated: bool,
    ) -> None:
        """With `annotated`, declared element types stand in where none can be inferred."""
        self._tensors = tensors
        self._functions = Functions(functions, limits)
        self._annotated = annotated
        self._limits = limits
        self._numbers = itertools.count()

    def read_constants(self, proto: onnx.GraphProto, raw: Mapping[int, memoryview]) -> dict[str, Array]:
        constants = {t.name: self._tensors.read(t, raw.get(i)) for i, t in enumerate(proto.initializer)}
        return constants | {t.values.name: self._tensors.read_sparse(t) for t in proto.sparse_initializer}

    def read_body(self, proto: onnx.GraphProto, graph: Graph, scope: Scope, outputs: Iterable[str]) -> None:
        """Fills a graph whose inputs and initializers are in `scope` already."""
        annotations = (*proto.value_info, *proto.output) if self._annotated else ()
        hints = {info.name: tensor_dtype(info.type) for info in annotations}
        for position, node in enumerate(self._read_nodes(proto.node, scope, hints)):
            graph.add(node, position)
        graph.set_outputs(self._result(scope, name, "the graph's output") for name in outputs)

    def _result(self, scope: Scope, name: str, reader: object) -> Value:
        value = self._lookup(scope, name, reader)
        if value is _OMITTED:
            raise ModelError(f"{reader} needs the value {name!r}, which the function's caller leaves out")
        return value

    def _lookup(self, scope: Scope, name: str, reader: object) -> Value:
        value = scope.find(name)
        if value is None:
            raise ModelError(f"{reader} needs the value {name!r}, which nothing defines")
        return value

    def _read_nodes(
        self, protos: Sequence[onnx.NodeProto], scope: Scope, hints: Mapping[str, DType]
    ) -> list[Node]:
        self._functions.count(len(protos))
        # All outputs are defined first, so that nodes may come in any order.
        pending = []
        for proto in protos:
            domain, op_type = canonical_domain(proto.domain), proto.op_type
            if not all(isinstance(text, str) for text in (domain, op_type, proto.name)):
                raise ModelError("a node's name, operator or domain is not UTF-8 text")
            name = scope.prefix + (proto.name or f"{op_type}_{next(self._numbers)}")
            if op_type == "Constant" and not domain and len(proto.output) == 1:
                scope.define_constant(proto.output[0], self._constant(proto, scope, name))
                continue
            outputs = [
                scope.define(n, Value(n, hints.get(n, DType.UNDEFINED))) for n in _trimmed(proto.output)
            ]
            pending.append((proto, Node(name, domain, op_type, scope.opset(domain, name), [], outputs, {})))
        for proto, node in pending:
            self._connect(proto, node, scope)
        return in_running_order([node for _, node in pending])

    def _connect(self, proto: onnx.NodeProto, node: Node, scope: Scope) -> None:
        found = [self._lookup(scope, name, node) if name else _OMITTED for name in proto.input[:]]
        node.inputs = [None if value is _OMITTED else value for value in found]
        while node.inputs and node.inputs[-1] is None:
            node.inputs.pop()
        given = self._bind(proto, scope)
        captures: dict[Value, int] = {}
        for name, (attribute, where) in given.items():
            node.attributes[name] = self._attribute(attribute, where, captures, node)
        node.inputs += captures
        node.captures = len(captures)
        function = self._functions.called_by(proto)
        if function is not None:
            node.body = functools.partial(self._call, function, node, given, scope, captures)
            return
        if given:
            normalize_attributes(node)
        if not node.domain and 1 <= node.opset < FIRST_MODERN_OPSET:
            prepare_upgrade(node)
        if not node.domain and node.op_type == "Loop" and "body" in given:
            _shape_counter_and_condition(node.attributes["body"])

    def _call(
        self,
        function: onnx.FunctionProto,
        call: Node,
        given: Mapping[str, tuple[AttributeProto, Scope]],
        caller: Scope,
        captures: Mapping[Value, int],
    ) -> tuple[list[Node], list[Value]]:
        # Graphs among the arguments are read again, and inlining may have replaced what they capture.
        first = len(call.inputs) - call.captures
        for old, index in captures.items():
            if (new := call.input(first + index)) is not old:
                caller.names.update({name: new for name, value in caller.names.items() if value is old})
        return self.instantiate(function, call, given, caller)

    def _bind(self, proto: onnx.NodeProto, scope: Scope) -> dict[str, tuple[AttributeProto, Scope]]:
        """Returns a node's attributes. One that refers to its function's gets what the caller gave."""
        bound = {}
        for attribute in proto.attribute[:]:
            if not isinstance(attribute.name, str):
                raise ModelError(f"an attribute name of {proto.op_type} is not UTF-8 text")
            if attribute.name in bound:
                raise ModelError(f"a node of {proto.op_type} has the attribute {attribute.name!r} twice")
            if not attribute.ref_attr_name:
                bound[attribute.name] = attribute, scope
            elif attribute.ref_attr_name in scope.arguments:
                bound[attribute.name] = scope.arguments[attribute.ref_attr_name]
        return bound

    def _constant(self, proto: onnx.NodeProto, scope: Scope, name: str) -> Array:
        given = self._bind(proto, scope)
        # Any other attribute beside the value is a note, which onnxruntime passes over too.
        keys = _CONSTANT_ATTRIBUTES.intersection(given) or given
        values = {key: self._attribute(*given[key], {}, name) for key in keys}
        value = next(iter(values.values()), None)
        if len(values) == 1 and isinstance(value, np.ndarray):
            return value
        try:
            (dtype,) = [_CONSTANT_DTYPES[key.removesuffix("s")] for key in values]
            return np.array(value, dtype)
        except (KeyError, ValueError, TypeError, OverflowError):
            raise ModelError(f"node {name!r} (Constant) needs one value, and has {sorted(values)}") from None

    def _attribute(
        self, proto: AttributeProto, scope: Scope, captures: dict[Value, int], owner: object
    ) -> Any:
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.INTS:
                return proto.ints[:]
            case AttributeProto.FLOATS:
                return proto.floats[:]
            case AttributeProto.STRING:
                return _text(proto.s)
            case AttributeProto.STRINGS:
                return [_text(item) for item in proto.strings]
            case AttributeProto.TENSOR:
                return Value.of(self._tensors.read(proto.t)).constant
            case AttributeProto.TENSORS:
                return [self._tensors.read(item) for item in proto.tensors]
            case AttributeProto.SPARSE_TENSOR:
                return self._tensors.read_sparse(proto.sparse_tensor)
            case AttributeProto.TYPE_PROTO:
                return TypeProto.FromString(proto.tp.SerializeToString())
            case AttributeProto.GRAPH:
                return self._subgraph(proto.g, scope, captures, owner)
        raise ModelError(f"{owner}: attribute {proto.name!r} has the unsupported type {proto.type}")

    def _deeper(self, scope: Scope, owner: object) -> int:
        if scope.depth >= self._limits.nesting_depth:
            raise ModelError(
                f"{owner} is nested deeper than the limit nesting_depth={self._limits.nesting_depth}"
            )
        return scope.depth + 1

    def _subgraph(
        self, proto: onnx.GraphProto, outer: Scope, captures: dict[Value, int], owner: object
    ) -> Graph:
        graph = Graph()
        scope = replace(outer, names={}, depth=self._deeper(outer, owner), outer=(outer, captures, graph))
        constants = self.read_constants(proto, {})
        for name, array in constants.items():
            scope.define(name, Value.of(array, name))
        inputs = [info for info in proto.input if info.name not in constants]
        graph.inputs = [scope.define(info.name, Value(info.name, tensor_dtype(info.type))) for info in inputs]
        self.read_body(proto, graph, scope, [info.name for info in proto.output])
        graph.declared_shapes = [read_type(info.type).shape for info in proto.output]
        graph.declared_input_shapes = [read_type(info.type).shape for info in inputs]
        return graph

    def instantiate(
        self,
        function: onnx.FunctionProto,
        call: Node,
        given: Mapping[str, tuple[AttributeProto, Scope]],
        caller: Scope,
    ) -> tuple[list[Node], list[Value]]:
        """Returns the nodes that compute a call of this function, and the values of its outputs."""
        identity = f"{function.domain}:{function.name}:{function.overload}".rstrip(":")
        if identity in caller.calls:
            raise ModelError(
                f"the function {identity} is recursive: {' -> '.join((*caller.calls, identity))}"
            )
        self._functions.expand(function)
        inputs = call.inputs[: len(call.inputs) - call.captures]
        if len(inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ModelError(f"{call} has more inputs or outputs than its function")
        scope = Scope(
            {**caller.opsets, **read_opsets(function.opset_import)},
            prefix=f"{call.name}/",
            calls=(*caller.calls, identity),
            depth=self._deeper(caller, call),
        )
        scope.arguments = {**{a.name: (a, scope) for a in function.attribute_proto}, **given}
        for name, value in itertools.zip_longest(function.input, inputs):
            scope.define(name, value or _OMITTED)
        nodes = self._read_nodes(function.node, scope, {})
        wanted = zip(function.output, call.outputs, strict=False)
        return nodes, [self._result(scope, name, call) if output.name else output for name, output in wanted]


def _shape_counter_and_condition(body: Graph) -> None:
    """A Loop passes both as scalars. As in onnxruntime, a body that declares one as a vector reads it so."""
    for index, declared in enumerate(body.declared_input_shapes[:2]):
        given = body.inputs[index]
        given.shape = ()
        if declared is not None and len(declared) == 1 and given.uses:
            name = f"{given.name}/Reshape"
            vector = Value(name, given.dtype)
            body.redirect(given, vector)
            reshape = Node(
                name, "", "Reshape", FIRST_MODERN_OPSET, [given, Value.of(np.ones(1, np.int64))], [vector], {}
            )
            body.add(reshape, -1)
            body.sort()


def _trimmed(names: Any) -> list[str]:
    """Returns the names without the omitted ones at the end."""
    kept: list[str] = names[:]  # a protobuf list is sliced much faster than it is iterated
    while kept and not kept[-1]:
        kept.pop()
    return kept
