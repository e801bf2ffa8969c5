"""Execution providers, and onnxruntime's settings for a whole process."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

from .._base.errors import InputError, OnnxLightWarning

CPU_PROVIDER = "CPUExecutionProvider"

Providers: TypeAlias = Iterable[str | tuple[str, dict[Any, Any]]]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: the runtime reports through exceptions and `warnings` alone."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: the runtime reports through exceptions and `warnings` alone."""


def disable_telemetry_events() -> None:
    """Has no effect: there is no telemetry."""


def check_providers(providers: Providers | None) -> None:
    """A list that lacks the CPU is an error, since its author does not want to fall back on it."""
    if providers is None:
        return
    names = None
    if isinstance(providers, Iterable) and not isinstance(providers, str):
        names = [entry[0] if isinstance(entry, tuple | list) and entry else entry for entry in providers]
    if names is None or not all(isinstance(name, str) for name in names):
        raise InputError(f"providers must be a list of names or (name, options) pairs, not {providers!r}")
    others = ", ".join(str(name) for name in names if name != CPU_PROVIDER)
    if others and CPU_PROVIDER not in names:
        raise InputError(
            f"onnx-light runs on the CPU only, and providers asks for {others}: add {CPU_PROVIDER!r} to it"
        )
    if others:
        warnings.warn(f"not available: {others}. The model runs on the CPU", OnnxLightWarning, stacklevel=4)
