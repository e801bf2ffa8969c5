"""SessionOptions and RunOptions. docs/onnxruntime.md lists which of their fields have an effect."""

from __future__ import annotations

import copy
import enum
import warnings
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .._base.errors import InputError, OnnxLightWarning
from .._native import Control


class GraphOptimizationLevel(enum.IntEnum):
    """Every level but the first turns on all folding and fusion."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InputError(f"no configuration entry {key!r} was added")
    return entries[key]


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """The first four fields and some configuration entries have an effect. The rest are accepted."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def config_entries(self) -> dict[str, str]:
        return dict(self._entries)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: one plan serves every size."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: one plan serves every size."""

    # Ignoring any of the following would change the results.

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise InputError(
            f"cannot load {path}, which is built for onnxruntime: give its operators as kernels= or a plugin"
        )

    def add_initializer(self, *_: Any) -> NoReturn:
        raise InputError("SessionOptions cannot supply initializers: store them in the model, or feed them")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


def snapshot(options: SessionOptions | None) -> SessionOptions:
    """Returns a checked copy, so that changing the options later does not reach the session."""
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise InputError(f"sess_options must be an onnx_light.SessionOptions, not {kind}")
    if options.optimized_model_filepath:
        message = f"optimized_model_filepath has no effect: {options.optimized_model_filepath} is not written"
        warnings.warn(message, OnnxLightWarning, stacklevel=4)
    return copy.deepcopy(options)


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    """Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    control: Control = field(default_factory=Control, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, from any thread, runs that were given this object fail at their next step."""
        return self.control.terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self.control.terminate = bool(value)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise InputError("add_active_adapter is not supported: feed the adapter's tensors as inputs")

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
