"""`onnx.reference`'s interface on this runtime."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from .._dtypes import DType
from .._errors import InputError, OnnxLightWarning
from .._feeds import coerce_feeds
from .._graph import Node, ValueType, canonical_domain
from .._kernel import Kernel, as_kernel, kernel
from .._limits import Limits
from .._load import Source, load
from .._load.protos import node_proto
from .._plan import Plan
from .._session import InferenceSession

__all__ = ["ReferenceEvaluator"]


def _as_model(proto: Any, opsets: Mapping[str, int] | None, functions: Sequence[Any]) -> Any:
    untyped = helper.make_empty_tensor_value_info
    imports = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    if isinstance(proto, onnx.FunctionProto):
        imports = {entry.domain: entry.version for entry in proto.opset_import}
        nodes = list(proto.node)
    elif isinstance(proto, onnx.NodeProto):
        nodes = [proto]
    elif not isinstance(proto, onnx.GraphProto):
        if opsets is not None or functions:
            raise InputError("a model brings its own opsets and functions")
        return proto
    if not isinstance(proto, onnx.GraphProto):
        inputs, outputs = (
            [untyped(n) for n in dict.fromkeys(names) if n] for names in (proto.input, proto.output)
        )
        proto = helper.make_graph(nodes, proto.name or "graph", inputs, outputs)
    return helper.make_model(
        proto,
        opset_imports=[helper.make_opsetid(*entry) for entry in (opsets or imports).items()],
        functions=[getattr(function, "_proto", function) for function in functions],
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
    """

    def __init__(
        self,
        proto: Any,
        opsets: Mapping[str, int] | None = None,
        functions: Sequence[Any] | None = None,
        verbose: int = 0,
        new_ops: Sequence[Kernel | type] | None = None,
    ) -> None:
        self.verbose = verbose
        self._proto = proto if isinstance(proto, onnx.FunctionProto) else None
        self._source = Source(_as_model(proto, opsets, functions or ()))
        self._new_ops = [as_kernel(candidate) for candidate in new_ops or ()]
        self._custom: dict[tuple[str, str], Kernel] = {}
        self._sessions: dict[tuple[bool, Any], InferenceSession] = {}
        # Kernels may still be registered, so the plan waits for the first run.
        model = load(self._source, Limits())
        self._inputs, self._value_names = model.inputs, model.value_names
        self.input_names = list(model.inputs)
        self.output_names = [name for name, _ in model.outputs]
        self.opsets = model.opsets

    def register_custom_kernel(self, domain: str, op_type: str, fn: Callable[..., Any]) -> None:
        """From the next run on, `fn(node, *inputs)` computes this operator; `node` is a NodeProto."""

        class Custom:
            def __init__(self, node: Node) -> None:
                self._node, self._several = node_proto(node), len(node.outputs) > 1

            def __call__(self, *inputs: Any) -> Any:
                result = fn(self._node, *inputs)
                return tuple(result) if self._several and isinstance(result, list) else result

        self._custom[canonical_domain(domain), op_type] = kernel(op_type, domain)(Custom)
        self._sessions.clear()

    def unregister_custom_kernel(self, domain: str, op_type: str) -> bool:
        """Says whether there was one."""
        self._sessions.clear()
        return self._custom.pop((canonical_domain(domain), op_type), None) is not None

    def used_kernels(self) -> list[str]:
        """`domain:Op` for each node, in running order."""
        return [f"{step.domain or 'ai.onnx'}:{step.op_type}" for step in self._session(False, ()).explain()]

    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        *,
        intermediate: bool = False,
    ) -> Any:
        """A list of the named values or the outputs; with `intermediate`, a dict of every value."""
        feeds = feed_inputs
        if isinstance(feeds, Mapping):  # onnx.reference ignores what the graph does not name
            feeds = {name: value for name, value in feeds.items() if name in self._value_names}
        tracing = self.verbose >= 2
        session = self._session(not (intermediate or tracing), self._retyped(feeds))
        names = self._value_names if intermediate else output_names
        results = session._run(names, feeds, on_step=self._trace if tracing else None)
        return dict(zip(self._value_names, results, strict=True)) if intermediate else results

    def _retyped(self, feeds: Mapping[str, Any]) -> tuple[tuple[str, ValueType], ...]:
        """The types of those feeds that are not as declared."""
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

    def _session(self, optimize: bool, retyped: tuple[tuple[str, ValueType], ...]) -> InferenceSession:
        if (optimize, retyped) not in self._sessions:
            replaced = [k for k in self._new_ops if (k.domain, k.op_type) not in self._custom]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the kernel for .* matches no node", OnnxLightWarning)
                self._sessions[optimize, retyped] = InferenceSession(
                    self._source.with_input_types(dict(retyped)),
                    kernels=[*self._custom.values(), *replaced],
                    optimize=optimize,
                )
        return self._sessions[optimize, retyped]

    def _trace(self, plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        step = plan.steps[index]
        print(f"{step.op_type}({', '.join(step.inputs)}) -> {', '.join(step.outputs)}")
        for name, value in zip(step.outputs, outputs, strict=True) if self.verbose >= 3 else ():
            is_tensor = isinstance(value, np.ndarray)
            text = (
                f"{value.dtype}:{value.shape} {np.array2string(value.ravel(), threshold=8)}"
                if is_tensor
                else value
            )
            print(f" + {name}: {text}")
