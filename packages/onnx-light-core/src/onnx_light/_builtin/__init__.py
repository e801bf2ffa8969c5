"""The core's own kernels, schemas and rewrites. They arrive through the same hooks as any plugin's."""

from __future__ import annotations

from .. import _native, _operators
from .._hookspecs import hookimpl
from .._kernel import Kernel
from .._native_kernels import native_kernels
from .._rewrite import Rewrite
from .._schema import Schema
from . import control_flow, dims
from .log_softmax import log_softmax
from .simplify import simplify


@hookimpl
def onnx_light_kernels() -> list[Kernel]:
    return [*native_kernels(_native.builtins), *control_flow.KERNELS, *_operators.KERNELS]


@hookimpl
def onnx_light_schemas() -> list[Schema]:
    return [dims.SCHEMA, *_operators.SCHEMAS]


@hookimpl
def onnx_light_rewrites() -> list[Rewrite]:
    return [log_softmax, *(Rewrite("simplify", simplify, order) for order in (100, 900))]
