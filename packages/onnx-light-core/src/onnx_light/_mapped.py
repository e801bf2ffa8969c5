"""Weights that are views of a memory-mapped file."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from ._dtypes import Array, dense


class MappedFile(mmap.mmap):
    """A whole file, read-only. With `borrowed`, nothing that a session runs on may point into it."""

    borrowed: bool

    @classmethod
    def open(cls, path: Path, *, borrowed: bool) -> MappedFile:
        with path.open("rb") as file:
            mapped = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.borrowed = borrowed
        return mapped


def file_identity(path: Path) -> tuple[int, int, int] | None:
    """(inode, size, time of the last write), or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _file_of(array: Array) -> MappedFile | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, MappedFile) else None


def evict(array: Array) -> None:
    """Takes the pages of the array's file, if any, out of this process's memory. They come back when read."""
    file = _file_of(array)
    if file is not None and hasattr(mmap, "MADV_DONTNEED"):
        file.madvise(mmap.MADV_DONTNEED)


def settle(array: Array) -> Array:
    """A constant in its lasting form: dense, read-only, and safe if the model's file is written over."""
    file = _file_of(array)
    if file is None or (not file.borrowed and dense(array) is array):
        settled = dense(array)
    else:
        settled = np.empty(array.shape, array.dtype)
        rows = max(1, (4 << 20) * len(array) // max(array.nbytes, 1)) if array.ndim else 0
        # In pieces, so that file and copy are never both whole in memory.
        for piece in (slice(i, i + rows) for i in range(0, len(array), rows)) if rows else (...,):
            settled[piece] = array[piece]
            evict(array)
    settled.flags.writeable = False
    return settled
