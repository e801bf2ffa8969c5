"""SessionOptions and RunOptions. docs/onnxruntime-reference.md lists which fields have an effect."""

from __future__ import annotations

import copy
import enum
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._base.dtypes import Array
from .._base.errors import Fail, InputError, UsageError
from .._native import Control
from .environment import check_providers, warn

if TYPE_CHECKING:
    from .._load import Overrides
    from .devices import OrtEpDevice
    from .values import OrtValue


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
        raise UsageError(f"no configuration entry {key!r} was added")
    return entries[key]


def _size(label: str, size: int) -> int:
    if not hasattr(size, "__index__") or not 0 <= size < 2**63:
        raise InputError(f"the size of {label!r} must be a whole number from 0 up, not {size!r}")
    return operator.index(size)


def _tensor(name: str, value: OrtValue) -> Array:
    from .values import OrtValue

    if not isinstance(value, OrtValue) or not value.is_tensor():
        raise InputError(f"the initializer {name!r} must be an OrtValue that holds a tensor, not {value!r}")
    return value.numpy()


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """The first five fields and some configuration entries have an effect. The other fields are accepted."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _external_initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    _has_providers: bool = field(default=False, init=False, repr=False)

    def __setstate__(self, state: tuple[Mapping[str, Any] | None, Mapping[str, Any]]) -> None:
        """A field that a pickle lacks gets its default. A copy has dictionaries of its own."""
        SessionOptions.__init__(self)
        attributes, slots = state  # Only an instance of a subclass has the former.
        for name, value in {**(attributes or {}), **slots}.items():
            setattr(self, name, dict(value) if isinstance(value, dict) else value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def config_entries(self) -> dict[str, str]:
        return dict(self._entries)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the input dimensions of this name, so that shapes are folded and other sizes refused."""
        self._sizes_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the input dimensions with this denotation, such as DATA_BATCH."""
        self._sizes_by_denotation[denotation.lower()] = _size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the model's initializer of this name, if it has one. Each session takes a copy."""
        self._initializers[name] = _tensor(name, value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Supplies initializers whose external data is then not read."""
        if len(names) != len(values):
            raise UsageError(f"there are {len(names)} names of initializers and {len(values)} values")
        self._external_initializers |= dict(zip(names, map(_tensor, names, values), strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supplies the contents of external data files, under the locations that the model has for them."""
        if not len(names) == len(buffers) == len(lengths):
            raise UsageError("there must be as many names of files as buffers and lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            data = bytes(buffer)
            if not 0 <= length <= len(data):
                raise UsageError(f"the buffer of {name!r} has {len(data)} bytes, and its length is {length}")
            self._files[os.fspath(name)] = data[:length]

    def register_custom_ops_library(self, path: str) -> None:
        """Loads nothing. A model that needs one of the library's operators is refused by that one's name."""
        if not os.path.isfile(path):
            raise Fail(f"the library {path} does not exist")
        warn(f"{path} is built for onnxruntime and is not loaded: give its operators as kernels= or a plugin")

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        check_providers([name])
        self._has_providers = True

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def set_provider_selection_policy(self, policy: int) -> None:
        """Has no effect: there is one provider."""

    def set_provider_selection_policy_delegate(self, delegate: object) -> None:
        """Has no effect: there is one provider."""


def snapshot(options: SessionOptions | None) -> SessionOptions:
    """Returns a checked copy, so that changing the options or their arrays does not reach the session."""
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise InputError(f"sess_options must be an onnx_light.SessionOptions, not {kind}")
    own = copy.copy(options)
    for arrays in own._initializers, own._external_initializers:
        arrays.update({name: np.array(array, order="C") for name, array in arrays.items()})
    return own


def overrides_of(options: SessionOptions) -> Overrides:
    from .._load import Overrides

    return Overrides(
        sizes_by_name=options._sizes_by_name,
        sizes_by_denotation=options._sizes_by_denotation,
        initializers=options._initializers,
        external_initializers=options._external_initializers,
        files=options._files,
    )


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
