"""The other runtimes that `bench` and `compare` run a model on."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..._base.errors import InputError, OnnxLightError
from ..._contract.libraries import BUILTIN, REFERENCE
from ..._plan.feeds import coerce_feeds, own
from ..._plugins.discovery import SESSION_GROUP, plugins
from ..._plugins.registry import Registry
from ..._session.session import InferenceSession

ONNXRUNTIME, ONNX_REFERENCE = "onnxruntime", "reference"
_FATAL_ONLY = 4  # It is a log severity of onnxruntime.

Runner: TypeAlias = Callable[[Mapping[str, Any]], list[Any]]


def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this as it is imported.
    try:
        import onnxruntime
    except ImportError:
        raise OnnxLightError("onnxruntime is not installed: pip install onnxruntime") from None
    if onnxruntime.InferenceSession is InferenceSession:
        raise OnnxLightError("in this process the module onnxruntime is onnx_light itself")
    return onnxruntime


def library_options(name: str) -> dict[str, Any]:
    """Returns the options of a session on that library, with the core's kernels for whatever it lacks."""
    optional = [name] if name in plugins().entry_points[SESSION_GROUP] else []
    return {"plugins": optional, "libraries": [name, BUILTIN, REFERENCE]}


def check_peer(name: str) -> None:
    if name == ONNXRUNTIME:
        _onnxruntime()
    elif name != ONNX_REFERENCE:
        options = library_options(name)
        try:
            Registry((), options["plugins"], options["libraries"])
        except InputError as error:
            raise InputError(f"against takes reference, onnxruntime or a library; {error}") from None


def _run_reference(evaluator: Any, feeds: Mapping[str, Any]) -> list[Any]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        # It gets copies, since it may write to its inputs.
        results = evaluator.run(None, {name: own(value) for name, value in feeds.items()})
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]


def open_peer(name: str, model: str | bytes, threads: int, *, optimize: bool) -> Runner:
    """This and the runner raise whatever that runtime does."""
    if name == ONNX_REFERENCE:
        from onnx.reference import ReferenceEvaluator

        return functools.partial(_run_reference, ReferenceEvaluator(model))
    if name != ONNXRUNTIME:
        session = InferenceSession(model, threads=threads, optimize=optimize, **library_options(name))
        return functools.partial(session.run, None)
    onnxruntime = _onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return functools.partial(peer.run, None)


def plain_feeds(session: InferenceSession, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Returns arrays of the declared types, since other runtimes convert less than a session does."""
    interface = session.engine.interface
    inputs = interface.inputs | {name: kind for name, kind in interface.defaulted.items() if name in feeds}
    return dict(zip(inputs, map(own, coerce_feeds(inputs, (), feeds)), strict=True))
