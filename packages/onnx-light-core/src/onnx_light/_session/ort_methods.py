"""The members that InferenceSession has because onnxruntime's has them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._base.errors import UsageError
from .._ort.environment import CPU_PROVIDER, Providers, check_providers
from .._ort.options import RunOptions, SessionOptions
from .engine import Engine

if TYPE_CHECKING:  # Few programs use these, so the methods import them.
    from .._graph import ValueType
    from .._ort.binding import IOBinding
    from .._ort.descriptions import ModelMetadata, NodeArg
    from .._ort.devices import OrtEpDevice, OrtMemoryInfo
    from .._ort.values import OrtValue, OrtValueVector


def _described(values: Iterable[tuple[str, ValueType]]) -> list[NodeArg]:
    from .._ort.descriptions import node_arg

    return [node_arg(*entry) for entry in values]


class OrtMethods:
    engine: Engine

    def _run_unwrapped(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
    ) -> list[Any]:
        """This is the session's own `run`, which a subclass that wraps that method does not replace."""
        raise NotImplementedError

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        from .._ort.values import OrtValue, contents_of

        feeds = {name: contents_of(name, value) for name, value in input_dict_ort_values.items()}
        results = self._run_unwrapped(output_names, feeds, run_options)
        types = {output.name: output.type for output in self._outputs_meta}
        names = output_names or self.engine.output_names
        return [OrtValue(result, types.get(name, "")) for name, result in zip(names, results, strict=True)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: object,
    ) -> None:
        """Writes the results into the values in `fetches`, or appends them if it is empty."""
        if len(feed_names) != len(feeds) or len(fetches) not in (0, len(fetch_names)):
            raise UsageError("there must be as many feeds and fetches as names for them")
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name in fetch_names:
            binding.bind_output(name)
        for name, value in zip(fetch_names, fetches, strict=False):
            binding.bind_ortvalue_output(name, value)
        OrtMethods.run_with_iobinding(self, binding, run_options)
        results = dict(zip(dict.fromkeys(fetch_names), binding.get_outputs(), strict=True))
        fetches[:] = [results[name] for name in fetch_names]

    def io_binding(self) -> IOBinding:
        from .._ort.binding import IOBinding

        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if getattr(iobinding, "engine", None) is not self.engine:
            raise UsageError("run_with_iobinding needs what this session's io_binding() has returned")
        iobinding.run_through(lambda names, feeds: self._run_unwrapped(names, feeds, run_options))

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        from .._ort.values import OrtValue

        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_inputs(self) -> list[NodeArg]:
        """Returns the name, type and shape of each input that has no initializer."""
        return _described(self.engine.interface.inputs.items())

    def get_outputs(self) -> list[NodeArg]:
        """Returns the outputs, with the types and sizes that inference finds, and otherwise as declared."""
        return _described(self.engine.interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Returns the inputs that have an initializer, and so may be left out of the feeds."""
        return _described(self.engine.interface.defaulted.items())

    def get_modelmeta(self) -> ModelMetadata:
        from .._ort.descriptions import ModelMetadata

        fields: dict[str, Any] = copy.deepcopy(self.engine.interface.metadata)
        return ModelMetadata(**fields)

    def get_session_options(self) -> SessionOptions:
        return copy.copy(self.engine.settings.options)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        from .._ort.devices import OrtMemoryInfo

        return [OrtMemoryInfo() for _ in self.engine.interface.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        from .._ort.devices import OrtMemoryInfo

        return [OrtMemoryInfo() for _ in self.engine.interface.outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        from .._ort.devices import OrtEpDevice

        return [OrtEpDevice() for _ in self.engine.interface.inputs]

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

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Has no effect: the CPU provider has none."""

    def get_tuning_results(self) -> list[Any]:
        """Returns none, as onnxruntime does on the CPU. `onnx-light tune` keeps its results in a cache."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Has no effect: these are results for onnxruntime's GPU kernels."""

    def get_profiling_start_time_ns(self) -> int:
        return self.engine.recorder.start_ns if self.engine.recorder else 0

    def end_profiling(self) -> str:
        """Writes the runs so far to a new file and returns its name; "" if the session is not profiling."""
        path = self.engine.recorder.write() if self.engine.recorder else ""
        self.engine.recorder = None
        return path

    # Libraries read the following private attributes of onnxruntime's session, and some assign to them.

    _inputs_meta = cached_property(get_inputs)
    _outputs_meta = cached_property(get_outputs)
    _overridable_initializers = cached_property(get_overridable_initializers)
    _model_meta = cached_property(get_modelmeta)
    _sess_options = cached_property(get_session_options)
    _providers = cached_property(get_providers)
    _provider_options = cached_property(get_provider_options)

    @cached_property
    def _model_path(self) -> str | None:
        path = self.engine.builder.source.path
        return None if path is None else str(path)

    @cached_property
    def _model_bytes(self) -> bytes | None:
        source = self.engine.builder.source
        return source.contents() if source.path is None else None
