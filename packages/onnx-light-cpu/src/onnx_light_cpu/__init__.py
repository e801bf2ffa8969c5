"""SIMD kernels for onnx-light. Installing the package registers them."""

from __future__ import annotations

import enum
import os

import onnx_light

__all__ = ["SimdLevel", "detect_simd_level", "get_include", "has_cpu_kernels", "register_kernels"]


class SimdLevel(enum.IntEnum):
    """An instruction set for which the kernels can be chosen."""

    NONE = 0
    SSE2 = 1
    AVX = 2
    AVX2 = 3
    AVX512 = 4
    NEON = 5


def detect_simd_level() -> SimdLevel:
    """Returns the processor's best level, capped by ONNX_LIGHT_CPU_SIMD as it was at first use."""
    from . import _cpu

    try:
        return SimdLevel(_cpu.simd_level())
    except RuntimeError as error:
        raise onnx_light.OnnxLightError(str(error)) from None


def get_include() -> str:
    """Returns the folder of the headers that lend plugins the vector type, its maths and the product."""
    return os.path.join(os.path.dirname(__file__), "include")


def has_cpu_kernels() -> bool:
    """Returns whether the compiled kernels load and suit the installed core."""
    try:
        from . import _cpu

        return bool(onnx_light.native_kernels(_cpu.kernels()))
    except (ImportError, RuntimeError, onnx_light.OnnxLightError):
        return False


def register_kernels() -> None:
    """Gives the kernels to all later sessions, even if the entry point is disabled. A repeat does nothing."""
    from . import _plugin

    onnx_light.register_plugin(_plugin, "onnx_light_cpu")


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib.metadata  # It is too slow to import in every process.

    return importlib.metadata.version("onnx-light-cpu")
