"""Execution providers, and onnxruntime's settings for a whole process."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

from .._base.errors import OnnxLightWarning

CPU_PROVIDER = "CPUExecutionProvider"
INTERFACE_VERSION = "1.32.0"
"""The release of onnxruntime whose Python interface is served."""

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

Providers: TypeAlias = Iterable[str | tuple[str, dict[Any, Any]]]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """Returns the version of onnxruntime whose interface is served, which is what libraries ask about."""
    return INTERFACE_VERSION


def get_build_info() -> str:
    version = sys.modules["onnx_light"].__version__
    return f"onnx-light {version}, with the interface of onnxruntime {INTERFACE_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    print(f"Python {sys.version.split()[0]} on {sys.platform}; providers: {CPU_PROVIDER}")


def has_collective_ops() -> bool:
    return False


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: Any = None) -> None:
    """Has no effect: no GPU library is needed."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Has no effect: sessions always share one pool, of which each uses its own number of threads."""


def create_and_register_allocator(memory_info: object, arena: object) -> None:
    """Has no effect: each session has its own pool of buffers."""


def create_and_register_allocator_v2(
    provider: str, memory_info: object, options: object, arena: object
) -> None:
    """Has no effect: each session has its own pool of buffers."""


def register_execution_provider_library(name: str, path: str) -> None:
    warn(f"the provider {name} in {path} is built for onnxruntime and is not loaded. Models run on the CPU")


def unregister_execution_provider_library(name: str) -> None:
    """Has no effect: no such library is ever loaded."""


def set_default_logger_callback(callback: object, *_: Any, **__: Any) -> None:
    """Has no effect: the runtime reports through exceptions and `warnings` alone."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: the runtime reports through exceptions and `warnings` alone."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: the runtime reports through exceptions and `warnings` alone."""


def disable_telemetry_events() -> None:
    """Has no effect: there is no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: there is no telemetry."""


def warn(message: str) -> None:
    """Warns at the nearest line outside this package, which is the one that the user can change."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, OnnxLightWarning, stacklevel=level)


def check_providers(providers: Providers | None) -> None:
    """Warns of anything but the CPU. Like onnxruntime, a session falls back on it whatever the list says."""
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Iterable):
        warn(f"providers should be a list of names, and is {providers!r}. The model runs on the CPU")
        return
    names = [entry[0] if isinstance(entry, tuple | list) and entry else entry for entry in providers]
    if others := ", ".join(str(name) for name in names if name != CPU_PROVIDER):
        warn(f"not available in onnx-light: {others}. The model runs on the CPU")
