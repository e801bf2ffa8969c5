"""The core's own kernels, schemas and rewrites. They arrive through the same hooks as any plugin's."""

from __future__ import annotations

from .. import _native
from .._contract.kernel import Kernel
from .._contract.native_kernels import native_kernels
from .._contract.schema import Schema
from .._plugins.hookspecs import hookimpl
from .._rewrite import Phase, Rewrite
from . import operators as _operators
from .rewrites import dims
from .rewrites.log_softmax import log_softmax
from .rewrites.simplify import simplify


@hookimpl
def onnx_light_kernels() -> list[Kernel]:
    return [*native_kernels(_native.builtins), *_operators.KERNELS]


@hookimpl
def onnx_light_schemas() -> list[Schema]:
    return [dims.SCHEMA, *_operators.SCHEMAS]


@hookimpl
def onnx_light_rewrites() -> list[Rewrite]:
    return [
        log_softmax,
        *(Rewrite("simplify", simplify, order) for order in (Phase.SIMPLIFY, Phase.CLEAN_UP)),
    ]
