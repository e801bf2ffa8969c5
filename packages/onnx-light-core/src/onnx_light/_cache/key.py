"""Everything that a plan depends on, apart from the model's external data."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

from .._base.dtypes import Array
from .._choose.tuned_values import ActiveValues
from .._choose.tuning_keys import processor_features, this_machine
from .._contract.libraries import BUILTIN, SESSION, USER
from .._plan.builder import Builder
from .._plugins.discovery import Plugins
from .._plugins.library import Library
from .entry import Uncacheable

# They are the path, the size, and the times of the last write and of the last change of any kind.
Stamp = tuple[str, int, int, int]


def digest_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def _stamps(path: str) -> Iterator[Stamp]:
    """Yields those of a file, or of all that a folder holds."""
    if not os.path.isdir(path):
        status = os.stat(path)
        yield path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return
    for child in os.scandir(path):
        if child.is_file():
            status = child.stat()
            yield child.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif child.name != "__pycache__" and child.is_dir(follow_symlinks=False):
            yield from _stamps(child.path)


def _locations(module: str) -> list[str]:
    """Returns the folders of a top-level package, or the file of a module, without importing it."""
    spec = importlib.util.find_spec(module)
    if spec is None:
        return []
    return list(spec.submodule_search_locations or filter(None, [spec.origin]))


def _modules(library: Library, plugins: Plugins) -> set[str]:
    """Returns the top-level modules that hold a library's code."""
    if library.name == BUILTIN:
        return {"onnx_light"}
    point = plugins.entry_point_of(library)
    if point is None:
        raise Uncacheable(f"the plugin {library.name!r} is not installed, so its code cannot be recognised")
    return {point.module.partition(".")[0], *(point.package.read_text("top_level.txt") or "").split()}


def _code(library: Library, plugins: Plugins) -> object:
    if library.plugin is None:
        if library.kernels:
            given_by = {SESSION: "kernels=", USER: "register_kernel"}.get(library.name, library.name)
            raise Uncacheable(f"the code of a kernel from {given_by} cannot be recognised")
        return library.name
    paths = [path for module in _modules(library, plugins) for path in _locations(module)]
    stamps = sorted(stamp for path in paths for stamp in _stamps(path))
    if any(changed > plugins.found_ns for *_, changed in stamps):
        raise Uncacheable(f"the files of {library.name!r} have changed since this process started")
    # A plugin may pick its kernels by the processor or the environment.
    kernels = [
        (kernel.domain, kernel.op_type, kernel.implementation) for kernel in library.kernel_catalog.ready
    ]
    return library.name, library.priority, stamps, kernels


def _contents(arrays: Mapping[str, Array]) -> object:
    return sorted(
        (name, str(array.dtype), array.shape, xxhash.xxh3_128_hexdigest(_bytes_of(array)))
        for name, array in arrays.items()
    )


def _bytes_of(array: Array) -> Any:
    return ascii(array.tolist()).encode() if array.dtype == object else array.reshape(-1).view(np.uint8)


def _model(builder: Builder) -> object:
    source, overrides = builder.source, builder.source.overrides
    return (
        source.digest(),
        source.path and source.path.suffix,  # It tells how to read a model in text.
        sorted(source.input_types.items()),
        sorted(overrides.sizes_by_name.items()),
        sorted(overrides.sizes_by_denotation.items()),
        _contents(overrides.initializers),
        _contents(overrides.external_initializers),
        sorted((name, xxhash.xxh3_128_hexdigest(data)) for name, data in overrides.files.items()),
    )


def session_key(builder: Builder) -> str:
    """Raises Uncacheable or OSError."""
    registry, resources, tuned = builder.registry, builder.resources, builder.tuned
    assert isinstance(tuned, ActiveValues)
    libraries = [_code(library, registry.plugins) for library in registry.all_libraries]
    # These fold constants, and spell out the operators that have no kernel.
    onnx_files = [stamp for path in _locations("onnx") for stamp in _stamps(f"{path}/__init__.py")]
    dependencies = sys.version, np.__version__, onnx_files
    settings = [
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("ONNX_LIGHT_") and "_CACHE" not in name
    ]
    return digest_of(
        _model(builder),
        (builder.optimize, builder.precision, registry.device, builder.limits, resources.flush_denormals),
        builder.skip_padding,
        (list(registry.rank), libraries, dependencies, sorted(settings)),
        sorted(tuned.stored.items()),
        (this_machine(resources.threads), processor_features()),
    )
