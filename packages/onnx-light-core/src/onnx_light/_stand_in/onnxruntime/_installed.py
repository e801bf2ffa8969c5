"""Finds the real onnxruntime, if it is installed, for the sake of its tools."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType

_STAND_IN = os.path.basename(os.path.dirname(os.path.dirname(__file__)))


def package_folders() -> list[str]:
    """Returns its folder, or nothing. The path may hold the stand-ins of several environments."""
    elsewhere = [entry for entry in sys.path if os.path.basename(entry) != _STAND_IN]
    spec = PathFinder.find_spec("onnxruntime", elsewhere)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


@functools.cache
def extension() -> ModuleType | None:
    """Returns its native module, which holds the routines that its low-bit quantizers round weights with."""
    folders = [os.path.join(folder, "capi") for folder in package_folders()]
    spec = PathFinder.find_spec("_installed_onnxruntime.onnxruntime_pybind11_state", folders)
    if spec is None or spec.loader is None:
        return None
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this as it is loaded.
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
