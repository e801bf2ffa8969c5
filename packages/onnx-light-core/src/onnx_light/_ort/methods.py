"""The methods of InferenceSession that describe it as onnxruntime's does."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass
from typing import Any

from .._base.errors import InputError, OnnxLightWarning
from .._graph import ValueType
from .._plan.build import Interface
from .environment import CPU_PROVIDER, Providers, check_providers
from .options import SessionOptions
from .recorder import Recorder


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]

    @classmethod
    def _of(cls, name: str, declared: ValueType) -> NodeArg:
        return cls(name, str(declared), list(declared.shape or ()))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def snapshot(options: SessionOptions | None) -> SessionOptions:
    """A checked copy, so that changing the options later does not reach the session."""
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise InputError(f"sess_options must be an onnx_light.SessionOptions, not {kind}")
    if options.optimized_model_filepath:
        message = f"optimized_model_filepath has no effect: {options.optimized_model_filepath} is not written"
        warnings.warn(message, OnnxLightWarning, stacklevel=3)
    return copy.deepcopy(options)


class OrtMethods:
    _interface: Interface
    _options: SessionOptions
    _recorder: Recorder | None = None

    def get_inputs(self) -> list[NodeArg]:
        """Those without an initializer."""
        return [NodeArg._of(*entry) for entry in self._interface.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg._of(*entry) for entry in self._interface.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer, and so may be left out of the feeds."""
        return [NodeArg._of(*entry) for entry in self._interface.defaulted.items()]

    def get_modelmeta(self) -> ModelMetadata:
        fields: dict[str, Any] = copy.deepcopy(self._interface.metadata)
        return ModelMetadata(**fields)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(self, providers: Providers | None = None, provider_options: Any = None) -> None:
        check_providers(providers)

    def enable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def disable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def get_profiling_start_time_ns(self) -> int:
        return self._recorder.start_ns if self._recorder else 0

    def end_profiling(self) -> str:
        """Writes the runs so far to a new file and returns its name; "" if the session is not profiling."""
        path = self._recorder.write() if self._recorder else ""
        self._recorder = None
        return path
