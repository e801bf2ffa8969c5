"""An ONNX runtime whose kernels are pip packages."""

import importlib as _importlib

from . import _plugins
from ._dtypes import Array, DType
from ._errors import Decline, OnnxLightError, OnnxLightWarning
from ._graph import Node, Value
from ._hookspecs import hookimpl
from ._kernel import Kernel, kernel
from ._limits import Limits
from ._native_kernels import get_include, native_kernels
from ._ort.alias import replace_onnxruntime
from ._ort.environment import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._ort.methods import ModelMetadata, NodeArg
from ._ort.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._plan import Step
from ._plugins import register_plugin
from ._registry import register_kernel, registered_kernels, unregister_kernel
from ._rewrite import Editor, Rewrite, pattern
from ._schema import Schema
from ._session import InferenceSession
from ._state import State
from ._tunable import Parameter, Tuning, Workload

__version__ = "0.1.0"

__all__ = [
    "Array",
    "DType",
    "Decline",
    "Editor",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Kernel",
    "Limits",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "OnnxLightError",
    "OnnxLightWarning",
    "Parameter",
    "Rewrite",
    "RunOptions",
    "Schema",
    "SessionOptions",
    "State",
    "Step",
    "Tuning",
    "Value",
    "Workload",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_include",
    "hookimpl",
    "kernel",
    "native_kernels",
    "pattern",
    "register_kernel",
    "register_plugin",
    "registered_kernels",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "unregister_kernel",
]


def __getattr__(name: str) -> object:
    """The public modules are slow to import, so they wait for their first use."""
    if name not in ("backend", "batch", "testing", "tools"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f".{name}", __name__)


_plugins.discover()
