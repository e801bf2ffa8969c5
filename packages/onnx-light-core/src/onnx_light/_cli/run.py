"""onnx-light run"""

from __future__ import annotations

import argparse
import contextlib
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._base.dtypes import Array
from .._base.errors import InputError
from . import options

_SHOWN = 8


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="save the outputs to this .npz file")


def _summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        items = [repr(item) if isinstance(item, str) else str(item) for item in value.flat[:_SHOWN]]
        dtype = "str" if value.dtype == object else value.dtype
        values = ", ".join(items + ["..."] * (value.size > _SHOWN))
        return f"shape={list(value.shape)} dtype={dtype} values=[{values}]"
    if isinstance(value, list):
        return f"sequence of {len(value)}" + (f", the first: {_summary(value[0])}" if value else "")
    return repr(value)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """In types that a .npy file holds without pickling. A sequence becomes NAME.0, NAME.1 and so on."""
    if isinstance(value, dict):
        yield from (
            (f"{name}.keys", np.array(list(value))),
            (f"{name}.values", np.array(list(value.values()))),
        )
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}.{index}", item)
    elif value is not None:
        narrow = value.dtype.type.__module__ == "ml_dtypes"
        wider = np.int8 if "int" in value.dtype.name else np.float32
        yield name, value.astype(str) if value.dtype == object else value.astype(wider) if narrow else value


def _save(path: Path, outputs: dict[str, Any]) -> None:
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        # np.savez takes names as keyword arguments, so it cannot save an output called "file".
        with zipfile.ZipFile(scratch, "w") as archive:
            for name, array in (entry for output in outputs.items() for entry in _arrays(*output)):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        scratch.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            scratch.unlink()
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def main(arguments: argparse.Namespace) -> None:
    if arguments.output and arguments.output.is_dir():
        raise InputError(f"--output needs a file name, and {arguments.output} is a folder")
    session = options.open_session(arguments)
    results = session.run(None, options.feeds_for(session, arguments))
    outputs = dict(zip((output.name for output in session.get_outputs()), results, strict=True))
    for name, value in outputs.items():
        print(f"{name if str(name).isprintable() else repr(name)}: {_summary(value)}")
    if arguments.output:
        _save(arguments.output, outputs)
