"""`onnx.reference`'s interface on this runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .._base.dtypes import DType
from .._base.errors import InputError
from .._contract.kernel import Kernel, as_kernels, kernel
from .._contract.libraries import SESSION
from .._graph import Node, ValueType, canonical_domain
from .._limits import Limits
from .._load import Source
from .._load.model import load
from .._load.protos import node_proto
from .._plan.feeds import coerce_feeds
from .._plan.plan import Plan
from .._plugins.library import Library
from .._session.session import InferenceSession

__all__ = ["ReferenceEvaluator"]

_Retyped = tuple[tuple[str, ValueType], ...]
_MOST_SESSIONS = 8


def _bind(nodes: Iterable[onnx.NodeProto], given: Mapping[str, Any]) -> None:
    """Replaces the references to a function's attributes by their values, and drops those without one."""
    for node in nodes:
        for attribute in list(node.attribute):
            name, value = attribute.name, given.get(attribute.ref_attr_name)
            if not attribute.ref_attr_name:
                _bind(attribute.g.node, given)
            elif value is None:
                node.attribute.remove(attribute)
            elif isinstance(value, onnx.AttributeProto):
                attribute.CopyFrom(value)
                attribute.name = name
            else:
                attribute.CopyFrom(_attribute(name, value, attribute.type))


def _attribute(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    try:
        if kind == onnx.AttributeProto.TENSOR and not isinstance(value, onnx.TensorProto):
            value = numpy_helper.from_array(np.asarray(value))
        elif isinstance(value, np.ndarray):
            value = value.tolist()
        value = float(value) if kind == onnx.AttributeProto.FLOAT else value
        return helper.make_attribute(name, value, attr_type=kind or None)
    except (TypeError, ValueError) as error:
        raise InputError(f"{value!r} does not suit the attribute {name!r}: {error}") from None


def _function(item: Any) -> onnx.FunctionProto:
    """Takes a FunctionProto, or an evaluator of one: ours or onnx.reference's."""
    proto = getattr(item, "proto_", item)
    if not isinstance(proto, onnx.FunctionProto):
        raise InputError(
            f"functions must hold FunctionProtos or their evaluators, not {type(proto).__name__}"
        )
    return proto


def _as_model(
    proto: Any, opsets: Mapping[str, int] | None, functions: Sequence[Any], attributes: Mapping[str, Any]
) -> Any:
    if not isinstance(proto, onnx.GraphProto | onnx.FunctionProto | onnx.NodeProto):
        if opsets is not None or functions:
            raise InputError("a model brings its own opsets and functions")
        return proto
    imports = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    graph = proto
    if not isinstance(proto, onnx.GraphProto):
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
            for names in (proto.input, proto.output)
        )
        nodes = [proto] if isinstance(proto, onnx.NodeProto) else proto.node
        graph = helper.make_graph(nodes, proto.name or "graph", inputs, outputs)
        if isinstance(proto, onnx.FunctionProto):
            imports = {entry.domain: entry.version for entry in proto.opset_import}
            _bind(graph.node, {**{default.name: default for default in proto.attribute_proto}, **attributes})
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*entry) for entry in (opsets or imports).items()],
        functions=[_function(item) for item in functions],
    )


def _type_of(value: Any) -> ValueType:
    is_tensor = isinstance(value, np.ndarray | np.generic)
    return ValueType("tensor", DType.of(value.dtype)) if is_tensor else ValueType()


class ReferenceEvaluator:
    """Runs a model, graph, function or node. As in `onnx.reference`, feeds need not have the declared types.

    Args:
        proto: One of those protobufs, or a model's bytes or path.
        opsets: For a graph or a node; by default the newest.
        functions: Those that a graph or function calls.
        verbose: From 2 up, prints each node as it runs; from 3 up, its values too.
        new_ops: OpRun classes or kernels; they win over the runtime's.
        plugins, threads: As for `InferenceSession`.
    """

    def __init__(
        self,
        proto: Any,
        opsets: Mapping[str, int] | None = None,
        functions: Sequence[Any] | None = None,
        verbose: int = 0,
        new_ops: Sequence[Kernel | type] | None = None,
        *,
        plugins: Iterable[object] = (),
        threads: int | None = None,
    ) -> None:
        if isinstance(plugins, str):
            raise InputError(f"plugins must be a list of names, not {plugins!r}")
        self._plugins, self._threads = list(plugins), threads
        self.verbose = verbose
        self.proto_ = proto
        self._given = opsets, functions or ()
        self._source = Source(_as_model(proto, *self._given, {}))
        self._new_ops = as_kernels(new_ops or ())
        self._custom: dict[tuple[str, str], Kernel] = {}
        self._sessions: dict[tuple[Any, ...], InferenceSession] = {}
        self._last: tuple[_Retyped, bytes] = (), b""  # the feeds' types and the attributes of the last run
        # Kernels may still be registered, so the plan waits for the first run.
        model = load(self._source, Limits())
        self._inputs, self._value_names = model.inputs, model.value_names
        self.input_names = list(model.inputs)
        """The initializers are not among them."""
        self.output_names = [name for name, _ in model.outputs]
        self.opsets = model.opsets

    def register_custom_kernel(self, domain: str, op_type: str, fn: Callable[..., Any]) -> None:
        """From the next run on, `fn(node, *inputs)` computes this operator; `node` is a NodeProto."""
        if not callable(fn):
            raise InputError(f"the kernel for {op_type} must be callable, not {fn!r}")

        class Custom:
            def __init__(self, node: Node) -> None:
                self._node = node_proto(node)
                # A returned list holds the outputs, unless the only output may be a sequence.
                self._lists_outputs = len(node.outputs) != 1 or bool(node.outputs[0].dtype)

            def __call__(self, *inputs: Any) -> Any:
                result = fn(self._node, *inputs)
                return tuple(result) if self._lists_outputs and isinstance(result, list) else result

        self._custom[canonical_domain(domain), op_type] = kernel(op_type, domain)(Custom)
        self._sessions = {}

    def unregister_custom_kernel(self, domain: str, op_type: str) -> bool:
        """Returns whether there was one."""
        if self._custom.pop((canonical_domain(domain), op_type), None) is None:
            return False
        self._sessions = {}
        return True

    def used_kernels(self) -> list[str]:
        """Returns `domain:Op` for each node in running order, with functions inlined and no Constants."""
        steps = self._session(False, *self._last).explain()
        return [f"{step.domain or 'ai.onnx'}:{step.op_type}" for step in steps]

    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: Mapping[str, Any] | None = None,
        intermediate: bool = False,
    ) -> Any:
        """Returns a list of the named values or the outputs; with `intermediate`, a dict of every value.

        `attributes` are those of the function that this evaluator runs.
        """
        if attributes and not isinstance(self.proto_, onnx.FunctionProto):
            raise InputError("attributes are for an evaluator of a function")
        bound = _as_model(self.proto_, *self._given, attributes).SerializeToString() if attributes else b""
        feeds = feed_inputs
        if isinstance(feeds, Mapping):  # onnx.reference ignores what the graph does not name
            feeds = {name: value for name, value in feeds.items() if name in self._value_names}
        tracing = self.verbose >= 2
        self._last = variant = self._retyped(feeds), bound
        session = self._session(not (intermediate or tracing), *variant)
        names = self._value_names if intermediate else output_names
        if tracing:
            results = session.engine.run(names, feeds, on_step=self._trace)
        else:
            results = session.run(names, feeds)
        return dict(zip(self._value_names, results, strict=True)) if intermediate else results

    def _retyped(self, feeds: Mapping[str, Any]) -> _Retyped:
        """Returns the types of those feeds that are not as declared."""
        found = []
        for name, declared in self._inputs.items():
            if not isinstance(feeds, Mapping) or name not in feeds:
                continue
            try:
                coerce_feeds({name: declared}, (), {name: feeds[name]})
                if declared.dtype or declared.element:
                    continue
            except InputError:
                pass
            found.append((name, _type_of(feeds[name])))
        return tuple(found)

    def _session(self, optimize: bool, retyped: _Retyped, bound: bytes) -> InferenceSession:
        """`bound` is the function with its attributes filled in, or empty."""
        key, sessions = (optimize, retyped, bound), self._sessions
        if (session := sessions.get(key)) is None:
            replaced = [k for k in self._new_ops if (k.domain, k.op_type) not in self._custom]
            # They go in as a plugin, because one in `kernels=` would warn if it matched no node.
            own = tuple(replace(k, library=SESSION) for k in (*self._custom.values(), *replaced))
            session = InferenceSession(
                (Source(bound) if bound else self._source).with_input_types(dict(retyped)),
                plugins=[Library(SESSION, kernels=own), *self._plugins],
                threads=self._threads,
                optimize=optimize,
            )
            if len(sessions) >= _MOST_SESSIONS:
                sessions.clear()
            sessions[key] = session
        return session

    def _trace(self, plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        step = plan.steps[index]
        print(f"{step.op_type}({', '.join(step.inputs)}) -> {', '.join(step.outputs)}")
        if self.verbose < 3:
            return
        for name, value in zip(step.outputs, outputs, strict=True):
            if isinstance(value, np.ndarray):
                value = f"{value.dtype}:{value.shape} {np.array2string(value.ravel(), threshold=8)}"
            print(f" + {name}: {value}")
