"""The methods of InferenceSession that describe it as onnxruntime's does."""

from __future__ import annotations

import copy
from typing import Any

from .._ort.descriptions import ModelMetadata, NodeArg, node_arg
from .._ort.environment import CPU_PROVIDER, Providers, check_providers
from .._ort.options import SessionOptions
from .engine import Engine


class OrtMethods:
    engine: Engine

    def get_inputs(self) -> list[NodeArg]:
        """Those without an initializer."""
        return [node_arg(*entry) for entry in self.engine.interface.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(*entry) for entry in self.engine.interface.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer, and so may be left out of the feeds."""
        return [node_arg(*entry) for entry in self.engine.interface.defaulted.items()]

    def get_modelmeta(self) -> ModelMetadata:
        fields: dict[str, Any] = copy.deepcopy(self.engine.interface.metadata)
        return ModelMetadata(**fields)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self.engine.settings.options)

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
        return self.engine.recorder.start_ns if self.engine.recorder else 0

    def end_profiling(self) -> str:
        """Writes the runs so far to a new file and returns its name; "" if the session is not profiling."""
        path = self.engine.recorder.write() if self.engine.recorder else ""
        self.engine.recorder = None
        return path
