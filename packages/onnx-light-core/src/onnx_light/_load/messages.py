"""ONNX's protobuf messages, without the rest of the `onnx` package, which is slow to import.

Protobuf makes one class for each message, so these are the classes that `onnx` has if it is imported later.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["AttributeProto", "FunctionProto", "ModelProto", "TensorProto", "TypeProto", "ValueInfoProto"]


def _generated_module() -> ModuleType:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    path = Path(package.origin).with_name("onnx_ml_pb2.py") if package and package.origin else None
    spec = path and path.is_file() and importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    if not spec or not spec.loader:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, ModelProto, TensorProto, TypeProto, ValueInfoProto
else:
    _module = _generated_module()
    globals().update({name: getattr(_module, name) for name in __all__})
