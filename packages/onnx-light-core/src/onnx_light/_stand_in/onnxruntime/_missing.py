"""Errors for the parts of onnxruntime that onnx-light lacks. They say whose package this is."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

_TOOLS = ("datasets", "quantization", "tools", "transformers")
_explained: set[str] = set()


def message(name: str) -> str:
    if name.split(".")[1] in _TOOLS:
        return f"{name} is part of onnxruntime's own tools: install onnxruntime, and it runs on onnx-light"
    return f"onnx-light stands in for onnxruntime in this process, and has no {name}"


def explain_missing(package: str) -> Callable[[str], Any]:
    """Makes a failed import from this package name onnx-light, and returns a `__getattr__` that does too."""
    _explained.add(package)
    if _LastFinder not in sys.meta_path:
        sys.meta_path.append(_LastFinder)

    def refuse(name: str) -> Any:
        raise AttributeError(message(f"{package}.{name}"))

    return refuse


class _LastFinder:
    """It is asked when no other finder has the module, and also for the name in a failing `from` import."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.rpartition(".")[0] not in _explained:
            return
        # Libraries probe with `importlib.util.find_spec`, which must return None. Only the caller tells
        # that from an import. The error has no `name`, since a `from` import would then discard it.
        if sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            raise ModuleNotFoundError(message(name))
