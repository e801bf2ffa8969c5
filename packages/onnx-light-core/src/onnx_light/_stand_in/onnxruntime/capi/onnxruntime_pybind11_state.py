"""What programs take from onnxruntime's native module."""

from typing import Any

from onnx_light import *  # noqa: F403
from onnx_light import IOBinding as SessionIOBinding  # noqa: F401
from onnx_light import OnnxLightError
from onnx_light._base.errors import (  # noqa: F401
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
    UnsupportedNode,
)
from onnx_light._ort.values import OrtValueVector  # noqa: F401

from .. import _installed
from .._missing import explain_missing

NotImplemented = UnsupportedNode

# Programs list these in `except` clauses. Nothing raises them here.
DeviceReset = type("DeviceReset", (OnnxLightError,), {})
EngineError = type("EngineError", (OnnxLightError,), {})
EPFail = type("EPFail", (OnnxLightError,), {})
ModelLoadCanceled = type("ModelLoadCanceled", (OnnxLightError,), {})
ModelLoaded = type("ModelLoaded", (OnnxLightError,), {})
ModelRequiresCompilation = type("ModelRequiresCompilation", (OnnxLightError,), {})
NoModel = type("NoModel", (OnnxLightError,), {})
NotFound = type("NotFound", (OnnxLightError,), {})

__path__: list[str] = []  # Only for a package does a failing `from` import ask the finders.
_refuse = explain_missing(__name__)


def __getattr__(name: str) -> Any:
    if name.startswith("quantize_") and (extension := _installed.extension()):
        return getattr(extension, name)
    return _refuse(name)
