"""Inputs for a model from files, or made up from its declarations."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._base.dtypes import Array, DType
from .._base.errors import InputError, OnnxLightError, suggest
from .._graph import ValueType
from .._show.words import some


def _load(path: str) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a whole .npy or .npz file of plain arrays; pickles are never loaded"
        ) from None


def read_inputs(
    archive: str | None, files: Iterable[tuple[str, str]], inputs: Mapping[str, ValueType]
) -> dict[str, Any]:
    """`archive` is a .npz file or a folder of ONNX's test data. Single files win over it."""
    from .._load.test_data import read_folder, read_value

    feeds: Any = {}
    if archive is not None and Path(archive).is_dir():
        feeds = read_folder(Path(archive), inputs)
    elif archive is not None:
        feeds = None if _is_protobuf(archive) else _load(archive)
    if not isinstance(feeds, dict):
        raise InputError(f"{archive} holds one array without a name: give it with --input NAME={archive}")
    for name, path in files:
        if _is_protobuf(path):
            feeds[name] = read_value(Path(path), inputs.get(name, ValueType()))
        elif isinstance(array := _load(path), dict):
            raise InputError(f"{path} holds named arrays: give it with --inputs")
        else:
            feeds[name] = array
    return feeds


def _is_protobuf(path: str) -> bool:
    return path.lower().endswith(".pb")


@dataclass(frozen=True)
class GeneratedInput:
    name: str
    description: str
    """Its type and shape, such as `int64[1, 128]`."""
    guessed: tuple[str, ...]
    """Its named dimensions that nothing gave a size, and that are therefore 1."""


def describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{'str' if value.dtype == object else value.dtype}{list(value.shape)}"
    return f"a sequence of {len(value)}" if isinstance(value, list) else type(value).__name__


def about_generated(generated: Sequence[GeneratedInput]) -> str:
    """Returns the sentences that tell a reader which inputs were made up."""
    names: dict[str, list[str]] = {}
    for item in generated:
        names.setdefault(item.description, []).append(repr(item.name))
    listed = "; ".join(f"{some(group)} as {description}" for description, group in names.items())
    text = f"These inputs were generated, not given: {listed}."
    if guessed := list(dict.fromkeys(dim for item in generated for dim in item.guessed)):
        text += f" The size 1 was assumed for {some(guessed, 6)}; set another with --dim NAME=N."
    return text


@contextlib.contextmanager
def blaming(generated: Sequence[GeneratedInput]) -> Iterator[None]:
    """A sound model may fail on made-up values, so an error in this block says that they were made up."""
    try:
        yield
    except OnnxLightError as error:
        if generated:
            error.args = (f"{str(error).rstrip('.')}. {about_generated(generated)}",)
        raise


def generate_inputs(
    inputs: Mapping[str, ValueType], given: Mapping[str, Any], dims: Mapping[str, int]
) -> tuple[dict[str, Any], tuple[GeneratedInput, ...]]:
    """Returns all the feeds, and which of them it generated since they were not given.

    A named dimension is as in `dims`, as in a given input, or 1.
    """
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
    generated = []
    for name, value in made.items():
        guessed = (dim for dim in inputs[name].shape or () if isinstance(dim, str) and dim not in sizes)
        generated.append(GeneratedInput(name, describe_value(value), tuple(guessed)))
    return {**made, **given}, tuple(generated)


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
            return np.ones(shape, declared.dtype.numpy)  # 1 is a valid token, mask and length alike.
        return np.asarray(random.standard_normal(shape)).astype(declared.dtype.numpy)
    except (MemoryError, ValueError) as error:
        raise InputError(f"cannot generate input {name!r} of shape {shape}: {error}") from None
