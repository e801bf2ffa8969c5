"""What a pickled session holds: its model, options and Python kernels. Loading it builds the plan again."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._base.errors import ModelError, OnnxLightError, OnnxLightWarning, describe
from .._contract.kernel import Kernel
from .._contract.libraries import USER
from .._load import Source
from .._plan.builder import Builder
from .._plan.plan import Step
from .migration import loads
from .writing import dumps

_FORMAT = 1  # A key that is added must be optional. Raise this only if an earlier reader would go wrong.


def _dump(item: object, label: str) -> bytes:
    try:
        return dumps(item)
    except Exception as error:
        raise OnnxLightError(f"cannot pickle {label}: {describe(error)}") from error


def _dump_kernel(kernel: Kernel) -> bytes:
    if kernel.native:
        raise OnnxLightError(f"cannot pickle the native kernel {kernel.name}: give its plugin in plugins=")
    return _dump(kernel, f"the kernel {kernel.name}")


def _libraries(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield step.library
        for body in step.subgraphs.values():
            yield from _libraries(body)


def _pack_source(source: Source, nearby: bool) -> dict[str, Any]:
    """Holds the model's bytes, unless it has external data. The reader must then have the same files."""
    packed: dict[str, Any] = {"types": dict(source.input_types)}
    if source.external_folder:
        packed["folder"] = str(source.external_folder)
    if nearby and source.path is not None:
        return {**packed, "model": str(source.path)}
    try:
        model = source.contents()
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None
    packed["external"] = _external_digests(source)
    if packed["external"] and source.path is not None and not source.external_folder:
        return {**packed, "model": str(source.path), "digest": hashlib.sha256(model).hexdigest()}
    return {**packed, "model": model}


def _external_digests(source: Source) -> dict[str, str]:
    """Returns those of the contents that the session was made from, whatever the files hold now."""
    return {location: file.first_digest or file.digest() for location, file in source.external.opened.items()}


def _unpack_source(packed: Mapping[str, Any]) -> Source:
    source = Source(packed["model"], Path(packed["folder"]) if "folder" in packed else None)
    if "digest" in packed and hashlib.sha256(source.contents()).hexdigest() != packed["digest"]:
        raise ModelError(f"{source} is not the model that the session was pickled with")
    return source.with_input_types(packed["types"])


def check_external_data(state: Mapping[str, Any], source: Source) -> None:
    """Call it once the model is loaded. Pickles of version 0.1.0 hold no digests of external data."""
    expected = state["source"].get("external", {})
    for location, digest in _external_digests(source).items():
        if expected.get(location, digest) != digest:
            raise ModelError(
                f"{source}: {location!r} holds other weights than the session was pickled with; "
                "put those back, or make a new session"
            )


def pack(
    builder: Builder, arguments: Mapping[str, Any], steps: Iterable[Step], *, nearby: bool = False
) -> dict[str, Any]:
    """With `nearby`, it is for a child process that can read the model's file at once."""
    registry = builder.registry
    registered = [k for library in registry.libraries if library.name == USER for k in library.kernels]
    return {
        "format": _FORMAT,
        "source": _pack_source(builder.source, nearby),
        "arguments": {name: value for name, value in arguments.items() if name != "plugins"},
        "plugins": [_dump(plugin, f"the plugin {plugin!r}") for plugin in arguments["plugins"]],
        "kernels": list(map(_dump_kernel, registry.own_kernels)),
        "registered": list(map(_dump_kernel, registered)),
        "libraries": sorted(set(_libraries(steps))),
    }


def unpack(state: Mapping[str, Any]) -> tuple[Source, list[Kernel], list[Kernel], dict[str, Any]]:
    """Returns the model, the session's kernels, those of `register_kernel`, and the other arguments."""
    if state.get("format") != _FORMAT:
        raise OnnxLightError("the session was pickled by a newer onnx-light: upgrade this one")
    try:
        own, registered, plugins = (
            [loads(data) for data in state[key]] for key in ("kernels", "registered", "plugins")
        )
    except Exception as error:
        raise OnnxLightError(f"cannot load the pickled session's kernels: {describe(error)}") from error
    return _unpack_source(state["source"]), own, registered, {**state["arguments"], "plugins": plugins}


def warn_of_missing(state: Mapping[str, Any], builder: Builder) -> None:
    for name in state["libraries"]:
        if name not in builder.registry.rank and name != builder.registry.builtin.name:
            message = f"the session was pickled with the library {name!r}, which this process lacks"
            warnings.warn(message, OnnxLightWarning, stacklevel=3)
