"""The cache's folder: the names of its files, and its size limit. It touches no file but its own."""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from .._base.errors import InputError

LIMIT_VARIABLE = "ONNX_LIGHT_PLAN_CACHE_MB"
_DEFAULT_LIMIT_MB = 10_000
_OWN_NAME = r"[0-9a-f]{32}\.plan(\.[0-9a-f]{16}\.part)?"
_ABANDONED_SECONDS = 600  # A draft that has not grown for so long is that of a writer who was killed.


class StoredFile(NamedTuple):
    last_used: float
    """In seconds since the epoch."""
    size: int
    path: Path

    @property
    def is_draft(self) -> bool:
        return self.path.suffix == ".part"


def size_limit() -> float:
    """Returns the most bytes that a folder may hold."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_DEFAULT_LIMIT_MB)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e6
    raise InputError(f"{LIMIT_VARIABLE} must be a number of megabytes, not {text!r}")


def entry_path(folder: Path, key: str) -> Path:
    return folder / f"{key}.plan"


@contextlib.contextmanager
def draft(folder: Path, key: str) -> Iterator[tuple[Path, IO[bytes]]]:
    """Yields a new file that only this user can read. It is removed unless the block renames it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{key}.plan.{os.urandom(8).hex()}.part"
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield path, file
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):  # The folder may be read-only.
        os.utime(path)


def stored_files(folder: Path) -> list[StoredFile]:
    """Returns the entries and the drafts, the most recently used first."""
    found = []
    for path in folder.iterdir():
        if re.fullmatch(_OWN_NAME, path.name):
            with contextlib.suppress(FileNotFoundError):  # Another process has just removed it.
                status = path.lstat()
                found.append(StoredFile(status.st_mtime, status.st_size, path))
    return sorted(found, reverse=True)


def trim(folder: Path, limit: float) -> None:
    """Removes abandoned drafts, and the least recently used entries past the limit. Live sessions go on."""
    total = 0
    for file in stored_files(folder):
        if file.is_draft:
            is_unwanted = time.time() - file.last_used > _ABANDONED_SECONDS
        else:
            total += file.size
            is_unwanted = total > limit
        if is_unwanted:
            with contextlib.suppress(OSError):
                file.path.unlink()
