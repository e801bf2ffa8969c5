"""What a pickled session holds: its model, options and Python kernels. Loading it builds the plan again."""

from __future__ import annotations

import hashlib
import importlib
import io
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cloudpickle

from ._build import Builder
from ._errors import ModelError, OnnxLightError, OnnxLightWarning, describe
from ._external import external_files
from ._kernel import Kernel
from ._load import Source
from ._plan import Step
from ._plugins import USER

_FORMAT = 1


def _decorated(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)._target


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, target: Any) -> Any:
        # `@kernel` leaves a Kernel under the function's name, so pickle cannot find the function by it.
        module, name = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
        if isinstance(module, str) and isinstance(name, str) and module != "__main__":
            holder = getattr(sys.modules.get(module), name, None)
            by_value = module in cloudpickle.list_registry_pickle_by_value()
            if isinstance(holder, Kernel) and holder._target is target and not by_value:
                return _decorated, (module, name)
        return super().reducer_override(target)


def _dump_kernel(kernel: Kernel) -> bytes:
    problem = f"cannot pickle the kernel {kernel.name}"
    if kernel.native:
        raise OnnxLightError(f"{problem}: it is native. Install it as a plugin, which the copy loads by name")
    file = io.BytesIO()
    try:
        _Pickler(file).dump(kernel)
    except Exception as error:
        raise OnnxLightError(f"{problem}: {describe(error)}") from error
    return file.getvalue()


def _libraries(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield step.library
        for body in step.subgraphs.values():
            yield from _libraries(body)


def pack_source(source: Source) -> dict[str, Any]:
    """The model itself, unless it has external data: then its path, which the reader must have too."""
    try:
        external = source.path is not None and external_files(source.parse()[0])
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None
    if external:
        found = {"path": str(source.path), "digest": hashlib.sha256(source._data).hexdigest()}
        return {**found, "types": dict(source.input_types)}
    return {"bytes": bytes(source._data), "types": dict(source.input_types)}


def unpack_source(packed: Mapping[str, Any]) -> Source:
    source = Source(packed["path"] if "path" in packed else packed["bytes"])
    if "path" in packed and hashlib.sha256(source._data).hexdigest() != packed["digest"]:
        raise ModelError(f"{source} is not the model that the session was pickled with")
    return source.with_input_types(packed["types"])


def pack(builder: Builder, arguments: Mapping[str, Any], steps: Iterable[Step]) -> dict[str, Any]:
    registry = builder.registry
    registered = [k for library in registry.libraries if library.name == USER for k in library.kernels]
    return {
        "format": _FORMAT,
        "source": pack_source(builder.source),
        "arguments": dict(arguments),
        "kernels": list(map(_dump_kernel, registry.own_kernels)),
        "registered": list(map(_dump_kernel, registered)),
        "libraries": sorted(set(_libraries(steps))),
    }


def unpack(state: Mapping[str, Any]) -> tuple[Source, list[Kernel], list[Kernel], dict[str, Any]]:
    """The model, the session's kernels, those of `register_kernel`, and the other arguments."""
    if state.get("format") != _FORMAT:
        raise OnnxLightError("the session was pickled by a newer onnx-light: upgrade this one")
    try:
        own, registered = ([pickle.loads(data) for data in state[key]] for key in ("kernels", "registered"))
    except Exception as error:
        raise OnnxLightError(f"cannot load a kernel of the pickled session: {describe(error)}") from error
    return unpack_source(state["source"]), own, registered, state["arguments"]


def warn_of_missing(state: Mapping[str, Any], builder: Builder) -> None:
    for name in state["libraries"]:
        if name not in builder.registry.rank and name != builder.registry.builtin.name:
            message = f"the session was pickled with the library {name!r}, which this process lacks"
            warnings.warn(message, OnnxLightWarning, stacklevel=3)
