"""The hooks that a plugin may implement. Each is optional; mark it with `@onnx_light.hookimpl`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from .._contract.kernel import Kernel
    from .._contract.schema import Schema
    from .._graph import Node
    from .._rewrite import Rewrite

hookspec = pluggy.HookspecMarker("onnx_light")
hookimpl = pluggy.HookimplMarker("onnx_light")
"""The decorator that marks a function or a method of a plugin as one of the hooks."""


@hookspec
def onnx_light_kernels() -> Iterable[Kernel | type] | None:
    """Returns the plugin's kernels or OpRun classes. Of two for one operator, the first is asked first."""


@hookspec
def onnx_light_schemas() -> Iterable[Schema] | None:
    """Returns the schemas of the operators that the plugin adds."""


@hookspec
def onnx_light_rewrites() -> Iterable[Rewrite] | None:
    """Returns the plugin's fusions and other passes over the graph."""


@hookspec
def onnx_light_priority() -> int | None:
    """Returns the plugin's place among the plugins: higher ones are asked first, and the default is 0.

    From 0 up, no other library's rewrite removes a node that one of its kernels accepts.
    """


@hookspec(firstresult=True)
def onnx_light_configure(options: Mapping[str, Any]) -> object:
    """Returns the plugin that serves one session, which has asked for this one with these options.

    With None, this plugin serves the session itself.
    """


@hookspec(firstresult=True)
def onnx_light_choose_kernel(node: Node, kernels: Sequence[Kernel]) -> Kernel | None:
    """Returns the one of these kernels that is asked first, or None. No rewrite then displaces it."""


@hookspec
def onnx_light_claims(node: Node) -> bool | None:
    """Returns whether this standard node should be in a model that `onnx_light_compile` gets."""


@hookspec(firstresult=True)
def onnx_light_compile(model: Any) -> Callable[..., Sequence[Any]] | None:
    """Gets a ModelProto of claimed nodes. Returns a function from its inputs to its outputs, or None."""


@hookspec
def onnx_light_session_built(session: Any) -> None:
    """Called when an InferenceSession is ready to run."""


@hookspec
def onnx_light_before_run(session: Any, feeds: Mapping[str, Any]) -> None:
    """Called at the start of every `run`."""


@hookspec
def onnx_light_after_run(session: Any, feeds: Mapping[str, Any], outputs: list[Any]) -> None:
    """Called at the end of every `run` that succeeds."""


@hookspec
def onnx_light_after_step(session: Any, step: Any, inputs: list[Any], outputs: list[Any]) -> None:
    """Called after each step of the main graph. The arrays are read-only, and valid during the call only."""


@hookspec
def onnx_light_run_failed(session: Any, feeds: Mapping[str, Any], error: Exception) -> None:
    """Called when a `run` raises, before its caller gets the error."""
