"""The hooks that a plugin may implement. Each is optional; mark it with `@onnx_light.hookimpl`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from .._contract.kernel import Kernel
    from .._contract.schema import Schema
    from .._rewrite import Rewrite

hookspec = pluggy.HookspecMarker("onnx_light")
hookimpl = pluggy.HookimplMarker("onnx_light")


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


@hookspec
def onnx_light_session_built(session: Any) -> None:
    """Called when an InferenceSession is ready to run."""


@hookspec
def onnx_light_before_run(session: Any, feeds: Mapping[str, Any]) -> None:
    """Called at the start of every `run`."""


@hookspec
def onnx_light_after_run(session: Any, feeds: Mapping[str, Any], outputs: list[Any]) -> None:
    """Called at the end of every `run` that succeeds."""
