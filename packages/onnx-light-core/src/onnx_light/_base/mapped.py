"""Weights that are views of a memory-mapped file."""

from __future__ import annotations

import errno
import mmap
import os
import stat
from pathlib import Path
from typing import Any

import numpy as np

from .dtypes import Array, dense

_MAP_FROM = 1 << 20  # bytes: a smaller file is read, which holds no file descriptor


class MappedFile(mmap.mmap):
    """A whole file, read-only. With `borrowed`, nothing that a session runs on may point into it."""

    borrowed: bool


class Snapshot:
    """The contents of a file. They outlive its removal or replacement, but not its being written over."""

    def __init__(self, path: Path, *, borrowed: bool, mapped: bool = True) -> None:
        self._path = path
        self.data: bytes | MappedFile
        with path.open("rb") as file:
            self._status = os.fstat(file.fileno())
            if mapped and self._status.st_size >= _MAP_FROM:
                self.data = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
                self.data.borrowed = borrowed
            elif stat.S_ISCHR(self._status.st_mode):  # it may never end
                raise OSError(errno.EINVAL, "it is a device")
            else:
                self.data = file.read()

    def overwritten(self) -> bool:
        if isinstance(self.data, bytes):
            return False
        try:
            now, then = os.stat(self._path), self._status
        except OSError:
            return False
        return os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (
            then.st_size,
            then.st_mtime_ns,
        )


def owner_of(array: Array) -> object:
    """What holds the memory that it is a view of; None if that is an array."""
    owner: Any = array
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner


def _file_of(array: Array) -> MappedFile | None:
    owner = owner_of(array)
    return owner if isinstance(owner, MappedFile) else None


def evict(*arrays: Array) -> None:
    """Takes the pages of the arrays' files out of this process's memory. They come back when read."""
    for file in set(map(_file_of, arrays)):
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
