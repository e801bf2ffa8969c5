"""An ONNX runtime whose kernels are pip packages."""

import importlib as _importlib
import types as _types
import typing as _typing

from ._base.dtypes import Array, DType
from ._base.errors import Decline, InputError, KernelError, ModelError, OnnxLightError, OnnxLightWarning
from ._base.seed import set_seed
from ._contract.kernel import Kernel, kernel
from ._contract.native_kernels import get_include, native_kernels
from ._contract.tuning import Parameter, Tuning, Workload
from ._graph import Dim, Node, Symbolic, Trait, Value
from ._graph.dims import broadcast
from ._limits import Limits
from ._ort.alias import replace_onnxruntime
from ._ort.environment import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    register_execution_provider_library,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    unregister_execution_provider_library,
)
from ._ort.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._plan.plan import Step
from ._plugins import discovery as _discovery
from ._plugins.discovery import register_plugin
from ._plugins.hookspecs import hookimpl
from ._plugins.registry import register_kernel, registered_kernels, unregister_kernel
from ._session.session import InferenceSession

if _typing.TYPE_CHECKING:
    from ._contract.c_kernels import c_kernel
    from ._contract.schema import Schema
    from ._export.rewriting import rewrite_model
    from ._ort.binding import IOBinding
    from ._ort.descriptions import ModelMetadata, NodeArg
    from ._ort.devices import (
        OrtAllocatorType,
        OrtArenaCfg,
        OrtDevice,
        OrtDeviceMemoryType,
        OrtEpDevice,
        OrtExecutionProviderDevicePolicy,
        OrtHardwareDevice,
        OrtHardwareDeviceType,
        OrtMemoryInfo,
        OrtMemoryInfoDeviceType,
        OrtMemType,
        get_ep_devices,
    )
    from ._ort.values import OrtValue, copy_tensors
    from ._rewrite import Editor, Phase, Rewrite, pattern
    from ._session.state import State

__version__ = "0.2.0"  # Every package of the project takes its version from here.

__all__ = [
    "Array",
    "DType",
    "Decline",
    "Dim",
    "Editor",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "Kernel",
    "KernelError",
    "Limits",
    "ModelError",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "OnnxLightError",
    "OnnxLightWarning",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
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
    "c_kernel",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_include",
    "get_version_string",
    "has_collective_ops",
    "hookimpl",
    "kernel",
    "native_kernels",
    "pattern",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "register_kernel",
    "register_plugin",
    "registered_kernels",
    "replace_onnxruntime",
    "rewrite_model",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
    "unregister_kernel",
]


# A program that runs a cached plan needs none of these modules, so they wait for the use of a name.
_LATE_NAMES = {
    "_contract.c_kernels": ["c_kernel"],
    "_contract.schema": ["Schema"],
    "_export.rewriting": ["rewrite_model"],
    "_rewrite": ["Editor", "Phase", "Rewrite", "pattern"],
    "_session.state": ["State"],
    "_ort.binding": ["IOBinding"],
    "_ort.descriptions": ["ModelMetadata", "NodeArg"],
    "_ort.values": ["OrtValue", "copy_tensors"],
}


def _publish(members: dict[str, object], names: list[str]) -> None:
    for name in names:
        item = globals()[name] = members[name]
        # Pickles name classes and functions by their module, which must therefore be one that will not move.
        if isinstance(item, type | _types.FunctionType) and item.__module__.startswith("onnx_light."):
            item.__module__ = __name__


_publish(globals(), [name for name in __all__ if name in globals()])
_LATE_NAMES["_ort.devices"] = sorted(set(__all__).difference(globals(), *_LATE_NAMES.values()))


def __getattr__(name: str) -> object:
    if name in ("backend", "batch", "patterns", "testing", "text", "tools"):
        return _importlib.import_module(f".{name}", __name__)
    for module, names in _LATE_NAMES.items():
        if name in names:
            _publish(vars(_importlib.import_module(f".{module}", __name__)), names)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_discovery.discover()
