"""Writes the files that a user names, without harm to those that are being read."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import InputError


def check_target(path: Path, sources: Iterable[Path], *, streams: bool = False) -> None:
    """Refuses to write to one of the sources, by whatever name or link, or to what is no regular file.

    With `streams`, a pipe or a terminal is accepted.
    """
    try:
        status = path.stat()
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"cannot write {path}: it is a folder, and a file name is needed")
    if not (stat.S_ISREG(status.st_mode) or (streams and _is_stream(path))):
        raise InputError(f"{path} is a special file, such as a pipe or a device: name a regular file")
    for source in sources:
        if source.exists() and source.samefile(path):
            raise InputError(f"writing {path} would replace {source}, which is read here: name another file")


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` once it is whole. A link to the old file stays a link."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".onnx-light-{secrets.token_hex(8)}")
    try:
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
