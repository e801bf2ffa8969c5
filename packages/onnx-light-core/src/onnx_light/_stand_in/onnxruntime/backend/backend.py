"""It differs from `onnx_light.backend` in taking a session, and fields of SessionOptions as keywords."""

from __future__ import annotations

import dataclasses
from typing import Any

from onnx.backend.base import Backend

from onnx_light import InferenceSession, InputError, SessionOptions
from onnx_light import backend as ours

from .backend_rep import OnnxRuntimeBackendRep

_OPTION_FIELDS = frozenset(field.name for field in dataclasses.fields(SessionOptions) if field.init)
_WRITE_FILES = frozenset(["enable_profiling", "optimized_model_filepath", "profile_file_prefix"])


def supports_device(device: str) -> bool:
    return ours.supports_device(device)


def is_compatible(model: Any, device: str | None = None, **_: Any) -> bool:
    return supports_device(device or "CPU")


def prepare(model: Any, device: str | None = None, **keywords: Any) -> OnnxRuntimeBackendRep:
    if not is_compatible(model, device):
        raise InputError(f"onnx-light runs on the CPU only, not on {device!r}")
    if isinstance(model, OnnxRuntimeBackendRep):
        return model
    if isinstance(model, InferenceSession):
        return OnnxRuntimeBackendRep(model)
    if refused := sorted(_WRITE_FILES.intersection(keywords)):  # onnxruntime refuses them too.
        raise InputError(f"the backend does not take {', '.join(refused)}: give it a session instead")
    options = SessionOptions(**{name: value for name, value in keywords.items() if name in _OPTION_FIELDS})
    return OnnxRuntimeBackendRep(InferenceSession(model, options))


def run(model: Any, inputs: Any, device: str | None = None, **keywords: Any) -> Any:
    return prepare(model, device, **keywords).run(inputs)


class OnnxRuntimeBackend(Backend):
    supports_device = staticmethod(supports_device)
    is_compatible = staticmethod(is_compatible)
    prepare = staticmethod(prepare)
    run_model = staticmethod(run)
