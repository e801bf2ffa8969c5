"""Pickles kernels and plugins. It names our own code by public paths, since private ones may move."""

from __future__ import annotations

import functools
import io
import operator
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from .._contract.kernel import Kernel
from .._rewrite import pattern


def dumps(item: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(item)
    return file.getvalue()


class _Call:
    """It is unpickled as the result of calling the function."""

    def __init__(self, function: Callable[..., Any] | _Call, *arguments: Any) -> None:
        self._parts = function, *arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, self._parts


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        if path := _path_of_decorated(item):
            return pkgutil.resolve_name, (path,)
        if (
            isinstance(item, functools.partial)
            and getattr(item.func, "__globals__", None) is pattern.__globals__
        ):
            return getattr, (_pattern_call(*item.args), "apply")
        return super().reducer_override(item)


def _path_of_decorated(item: Any) -> str | None:
    """`@kernel` leaves a Kernel under the function's name, so pickle cannot find the function by that."""
    module, name = getattr(item, "__module__", None), getattr(item, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    if module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return None
    holder = getattr(sys.modules.get(module), name, None)
    return f"{module}:{name}.target" if isinstance(holder, Kernel) and holder.target is item else None


def _pattern_call(wanted: Any, function: Callable[..., Any]) -> _Call:
    """Returns the use of `pattern` that makes a Rewrite like the one that these come from."""
    if isinstance(wanted, frozenset):
        operators = sorted(f"{domain or 'ai.onnx'}:{op_type}" for domain, op_type in wanted)
        return _Call(_Call(pattern, *operators), function)
    return _Call(_Call(pattern, wanted), function)
