"""The core's own kernels, schemas and rewrites. They arrive through the same hooks as any plugin's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import _native
from .._contract.catalog import Catalog, Operator
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._contract.native_kernels import native_kernels
from .._plugins.hookspecs import hookimpl
from . import control_flow, operators

if TYPE_CHECKING:
    from .._contract.schema import Schema
    from .._rewrite import Rewrite


@hookimpl
def onnx_light_kernels() -> Iterable[Kernel]:
    def numpy_kernels(operator: Operator) -> list[Kernel]:
        return [replace(kernel, library=BUILTIN) for kernel in operators.kernels_of(operator)]

    native = [*native_kernels(_native.builtins), *control_flow.KERNELS]
    return Catalog(native, numpy_kernels, operators.all_operators)


@hookimpl
def onnx_light_schemas() -> Iterable[Schema]:
    from .rewrites import dims

    return Catalog([dims.SCHEMA], operators.schemas_of, operators.all_operators)


@hookimpl
def onnx_light_rewrites() -> list[Rewrite]:
    from .rewrites import REWRITES

    return REWRITES
