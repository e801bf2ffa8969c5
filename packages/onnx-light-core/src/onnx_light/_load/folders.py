"""Picks the model among the files of a folder."""

from __future__ import annotations

from collections.abc import Iterable

from .._base.errors import ModelError, NoSuchFile

_MOST_LISTED = 10


def only_model(files: Iterable[str], folder: str) -> str:
    """Returns the one `.onnx` file in the folder, or else the one in a folder just below it.

    `files` are relative to the folder. Hidden ones do not count, such as those that macOS adds to archives.
    """
    models = sorted(name for name in files if name.lower().endswith(".onnx") and "/." not in f"/{name}")
    direct = [name for name in models if "/" not in name]
    found = direct or [name for name in models if name.count("/") == 1]
    if not found:
        raise NoSuchFile(f"{folder}: it is a directory with no .onnx file")
    if len(found) > 1:
        listed = ", ".join(found[:_MOST_LISTED]) + (", ..." if len(found) > _MOST_LISTED else "")
        raise ModelError(
            f"{folder}: it is a directory with {len(found)} models, so name one of them: {listed}"
        )
    return found[0]
