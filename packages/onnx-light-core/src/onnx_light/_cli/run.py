"""onnx-light run"""

from __future__ import annotations

import argparse
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._base.dtypes import Array
from .._base.errors import InputError
from .._base.saving import check_target, writing
from .._tools.arrays import in_numpys_own_type
from .._tools.inputs import about_generated, blaming, generate_inputs
from . import display, options

_SHOWN_VALUES = 8


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="save the outputs to this .npz file")


def _summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        items = [repr(item) if isinstance(item, str) else str(item) for item in value.flat[:_SHOWN_VALUES]]
        dtype = "str" if value.dtype == object else value.dtype
        if value.size > _SHOWN_VALUES:
            items.append("...")
        return f"shape={list(value.shape)} dtype={dtype} values=[{', '.join(items)}]"
    if isinstance(value, list):
        return f"sequence of {len(value)}" + (f", the first: {_summary(value[0])}" if value else "")
    return repr(value)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Yields arrays that a .npy file holds without pickling. A sequence becomes NAME.0, NAME.1 and so on."""
    if isinstance(value, dict):
        yield f"{name}.keys", np.array(list(value))
        yield f"{name}.values", np.array(list(value.values()))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}.{index}", item)
    elif value is not None:
        yield name, value.astype(str) if value.dtype == object else in_numpys_own_type(value)


def _save(path: Path, outputs: dict[str, Any]) -> None:
    arrays: dict[str, Array] = {}
    for output, value in outputs.items():
        for name, array in _arrays(output, value):
            if name in arrays:
                raise InputError(f"cannot write {path}: two outputs would be saved as {name!r}; rename one")
            arrays[name] = array
    # np.savez takes names as keyword arguments, so it cannot save an output called "file".
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    engine = session.engine
    if arguments.output:
        check_target(
            arguments.output, itertools.chain(options.input_files(arguments), engine.builder.source.paths())
        )
    given = options.given_feeds(session, arguments)
    feeds, generated = generate_inputs(engine.interface.inputs, given, dict(arguments.dim))
    with blaming(generated):
        outputs = dict(zip(engine.output_names, session.run(None, feeds), strict=True))
    for name, value in outputs.items():
        display.say(f"{name if str(name).isprintable() else repr(name)}: {_summary(value)}", hanging=2)
    if arguments.output:
        _save(arguments.output, outputs)
    if generated:
        display.note(about_generated(generated))
