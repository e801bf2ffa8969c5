"""Inputs for a model from files, or made up from its declarations."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._dtypes import Array, DType
from ._errors import InputError, suggest
from ._graph import ValueType


def _load(path: str) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a whole .npy or .npz file of plain arrays; pickles are never loaded"
        ) from None


def read_inputs(archive: str | None, files: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Single files win over the archive."""
    feeds = {} if archive is None else _load(archive)
    if not isinstance(feeds, dict):
        raise InputError(f"{archive} holds one array without a name: give it with --input NAME={archive}")
    for name, path in files:
        array = _load(path)
        if isinstance(array, dict):
            raise InputError(f"{path} holds named arrays: give it with --inputs")
        feeds[name] = array
    return feeds


def generate_inputs(
    inputs: Mapping[str, ValueType], given: Mapping[str, Any], dims: Mapping[str, int]
) -> dict[str, Any]:
    """Adds the inputs that are not given. A named dimension is as in `dims`, as in a given input, or 1."""
    named = {dim for declared in inputs.values() for dim in declared.shape or () if isinstance(dim, str)}
    for name in dims:
        if name not in named:
            known = suggest(name, named) or f" It has {', '.join(sorted(named)) or 'none'}."
            raise InputError(f"the model has no dimension named {name!r}.{known}")
    sizes: dict[Any, int] = {}
    for name, declared in inputs.items():
        sizes.update(zip(declared.shape or (), getattr(given.get(name), "shape", ()), strict=False))
    sizes = {dim: size for dim, size in sizes.items() if isinstance(dim, str)} | dict(dims)
    random = np.random.default_rng(0)
    made = {
        name: _generate(name, declared, sizes, random)
        for name, declared in inputs.items()
        if name not in given
    }
    return {**made, **given}


def _generate(name: str, declared: ValueType, sizes: Mapping[Any, int], random: np.random.Generator) -> Any:
    if declared.kind == "optional":
        return None
    if declared.kind == "seq" and declared.element:
        return [_generate(name, declared.element, sizes, random)]
    if declared.kind != "tensor" or not declared.dtype or declared.shape is None:
        raise InputError(
            f"cannot generate input {name!r} ({declared}) without a declared type and shape; give it"
        )
    shape = [dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in declared.shape]
    try:
        if declared.dtype == DType.STRING:
            return np.full(shape, "text", object)
        if "INT" in declared.dtype.name or declared.dtype == DType.BOOL:
            return np.ones(shape, declared.dtype.numpy)  # valid as a token, a mask and a length alike
        return np.asarray(random.standard_normal(shape)).astype(declared.dtype.numpy)
    except (MemoryError, ValueError) as error:
        raise InputError(f"cannot generate input {name!r} of shape {shape}: {error}") from None
