"""An ONNX runtime whose kernels are pip packages."""

from . import _plugins
from ._dtypes import Array, DType
from ._errors import Decline, OnnxLightError, OnnxLightWarning
from ._graph import Node, Value
from ._hookspecs import hookimpl
from ._kernel import Kernel, kernel
from ._limits import Limits
from ._native_kernels import get_include, native_kernels
from ._plan import Step
from ._plugins import register_plugin
from ._registry import register_kernel, registered_kernels, unregister_kernel
from ._rewrite import Editor, Rewrite, pattern
from ._schema import Schema
from ._session import InferenceSession
from ._tunable import Parameter, Tuning, Workload

__version__ = "0.1.0"

__all__ = [
    "Array",
    "DType",
    "Decline",
    "Editor",
    "InferenceSession",
    "Kernel",
    "Limits",
    "Node",
    "OnnxLightError",
    "OnnxLightWarning",
    "Parameter",
    "Rewrite",
    "Schema",
    "Step",
    "Tuning",
    "Value",
    "Workload",
    "get_include",
    "hookimpl",
    "kernel",
    "native_kernels",
    "pattern",
    "register_kernel",
    "register_plugin",
    "registered_kernels",
    "unregister_kernel",
]

_plugins.discover()
