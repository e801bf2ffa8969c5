"""An ONNX runtime whose kernels are pip packages."""

import importlib as _importlib
import types as _types

from ._base.dtypes import Array, DType
from ._base.errors import Decline, OnnxLightError, OnnxLightWarning
from ._contract.kernel import Kernel, kernel
from ._contract.native_kernels import get_include, native_kernels
from ._contract.schema import Schema
from ._contract.tuning import Parameter, Tuning, Workload
from ._export.rewriting import rewrite_model
from ._graph import Dim, Node, Symbolic, Trait, Value
from ._graph.dims import broadcast
from ._limits import Limits
from ._ort.alias import replace_onnxruntime
from ._ort.descriptions import ModelMetadata, NodeArg
from ._ort.environment import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._ort.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._plan.plan import Step
from ._plugins import discovery as _discovery
from ._plugins.discovery import register_plugin
from ._plugins.hookspecs import hookimpl
from ._plugins.registry import register_kernel, registered_kernels, unregister_kernel
from ._rewrite import Editor, Phase, Rewrite, pattern
from ._session.session import InferenceSession
from ._session.state import State

__version__ = "0.1.0"

__all__ = [
    "Array",
    "DType",
    "Decline",
    "Dim",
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
    "Phase",
    "Rewrite",
    "RunOptions",
    "Schema",
    "SessionOptions",
    "State",
    "Step",
    "Symbolic",
    "Trait",
    "Tuning",
    "Value",
    "Workload",
    "broadcast",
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
    "rewrite_model",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "unregister_kernel",
]


# Pickles name classes and functions by their module, which must therefore be one that will not move.
for _item in map(globals().get, __all__):
    if isinstance(_item, type | _types.FunctionType) and _item.__module__.startswith("onnx_light."):
        _item.__module__ = __name__


def __getattr__(name: str) -> object:
    """The public modules are slow to import, so they wait for their first use."""
    if name not in ("backend", "batch", "patterns", "testing", "tools"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f".{name}", __name__)


_discovery.discover()
