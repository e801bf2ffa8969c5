"""The core's own kernels, schemas and rewrites. They arrive through the same hooks as any plugin's."""

from __future__ import annotations

from .. import _native
from .._contract.kernel import Kernel
from .._contract.native_kernels import native_kernels
from .._contract.schema import Schema
from .._plugins.hookspecs import hookimpl
from .._rewrite import Rewrite
from . import control_flow
from . import operators as _operators
from .rewrites import REWRITES, dims


@hookimpl
def onnx_light_kernels() -> list[Kernel]:
    return [*native_kernels(_native.builtins), *control_flow.KERNELS, *_operators.KERNELS]


@hookimpl
def onnx_light_schemas() -> list[Schema]:
    return [dims.SCHEMA, *_operators.SCHEMAS]


@hookimpl
def onnx_light_rewrites() -> list[Rewrite]:
    return REWRITES
