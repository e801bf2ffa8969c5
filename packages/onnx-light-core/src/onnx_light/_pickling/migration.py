"""Reads pickled kernels and plugins, and brings those of an earlier release up to date."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import io
import pickle
import pkgutil
from typing import Any, NoReturn

from .._base.errors import OnnxLightError
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._plugins.registry import registered_kernels
from .._rewrite import Rewrite, pattern

_PRIVATE = "onnx_light._"
# Version 0.1.0 named everything by its private path. The names have stayed, and are in these modules.
_HOMES = ("", "._base.errors", "._graph", "._plugins.discovery", ".tools", ".testing", ".batch")
_OLD_PATTERN = "pattern.<locals>.decorate.<locals>.apply"


def loads(data: bytes) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    loaded = unpickler.load()
    for item in unpickler.memo.copy().values():
        if dataclasses.is_dataclass(type(item)) and type(item).__module__.partition(".")[0] == "onnx_light":
            _fill_new_fields(item)
        if isinstance(item, Rewrite):
            _renew_pattern(item)
        elif isinstance(item, Kernel):
            _renew_builtin_target(item)
    return loaded


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if not module.startswith(_PRIVATE):
                raise
        if not module.startswith(("onnx_light._operators", "onnx_light._builtin")):
            for home in _HOMES:
                try:
                    return pkgutil.resolve_name(f"onnx_light{home}:{name}")
                except (AttributeError, OnnxLightError):  # `batch` refuses to be imported without pyarrow.
                    continue
        return _gone(module, name)


def decorated(module: str, name: str) -> Any:
    """Returns the function or class under a module's `@kernel`."""
    if module.startswith(_PRIVATE):
        return _gone(module, name)
    return getattr(importlib.import_module(module), name).target


def _gone(module: str, name: str) -> Any:
    """Returns a stand-in for private code that no longer exists. It is an error only if it is called."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise OnnxLightError(f"the pickle uses {module}.{name}, which was private and is gone: make it again")

    return refuse


def _fill_new_fields(item: Any) -> None:
    """A field with a plain default needs nothing, since the class holds that."""
    for field in dataclasses.fields(item):
        if not hasattr(item, field.name) and field.default_factory is not dataclasses.MISSING:
            object.__setattr__(item, field.name, field.default_factory())


def _is_our_code(function: Any) -> bool:
    return str(getattr(getattr(function, "func", function), "__module__", "")).startswith(_PRIVATE)


def _renew_pattern(rewrite: Rewrite) -> None:
    """Version 0.1.0 pickled the loop of `pattern` by value, and that code uses private members."""
    if _is_our_code(rewrite.apply) and getattr(rewrite.apply, "__qualname__", "") == _OLD_PATTERN:
        closure = inspect.getclosurevars(rewrite.apply).nonlocals
        operators = [f"{domain or 'ai.onnx'}:{op_type}" for domain, op_type in closure["wanted"]]
        object.__setattr__(rewrite, "apply", pattern(*operators)(closure["function"]).apply)


def _renew_builtin_target(kernel: Kernel) -> None:
    """A kernel that was taken from `registered_kernels()` gets this release's code for its operator."""
    if not _is_our_code(kernel.target):
        return
    for current in registered_kernels():
        same_operator = (current.domain, current.op_type) == (kernel.domain, kernel.op_type)
        if (
            same_operator
            and current.library == BUILTIN
            and not current.native
            and current.covers(kernel.since)
        ):
            object.__setattr__(kernel, "_target", current.target)
            return
