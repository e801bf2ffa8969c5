"""The entry point."""

from __future__ import annotations

import onnx_light

from . import _cpu


@onnx_light.hookimpl
def onnx_light_kernels() -> list[onnx_light.Kernel]:
    return onnx_light.native_kernels(_cpu.kernels())


@onnx_light.hookimpl
def onnx_light_schemas() -> list[onnx_light.Schema]:
    from . import _fusions  # A plan from the cache needs none of them.

    return _fusions.SCHEMAS


@onnx_light.hookimpl
def onnx_light_rewrites() -> list[onnx_light.Rewrite]:
    from . import _fusions

    return _fusions.REWRITES


@onnx_light.hookimpl
def onnx_light_priority() -> int:
    """Below the default, so that a kernel from any other plugin wins over ours and over our fusions."""
    return -1
