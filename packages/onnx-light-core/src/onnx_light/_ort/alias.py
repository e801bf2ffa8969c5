"""For libraries whose own source says `import onnxruntime`."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from typing import Any

from .._base.errors import InputError, KernelError, ModelError, OnnxLightError

_EXCEPTIONS = {
    "Fail": OnnxLightError,
    "InvalidArgument": InputError,
    "InvalidGraph": ModelError,
    "InvalidProtobuf": ModelError,
    "NoSuchFile": ModelError,
    "NotImplemented": KernelError,
    "RuntimeException": KernelError,
}


def _install(name: str, members: dict[str, Any]) -> None:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give this runtime, in this process. Call it before anything imports that."""
    ours = sys.modules[__name__.partition(".")[0]]
    present = sys.modules.get("onnxruntime")
    if present is not None and getattr(present, "InferenceSession", None) is not ours.InferenceSession:
        raise OnnxLightError("onnxruntime is imported already: call replace_onnxruntime() before that")
    if present is None:
        _install("onnxruntime", {name: getattr(ours, name) for name in (*ours.__all__, "__version__")})
        _install("onnxruntime.capi", {})
        _install("onnxruntime.capi.onnxruntime_pybind11_state", _EXCEPTIONS)
