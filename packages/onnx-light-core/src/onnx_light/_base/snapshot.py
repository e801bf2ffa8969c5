"""The contents of a file as they were when it was opened, or else the knowledge that they have changed."""

from __future__ import annotations

import errno
import os
import stat
import threading
import time
from pathlib import Path
from typing import NamedTuple

import xxhash

from .._native import MappedFile

_MAP_FROM = 1 << 20  # A file of fewer bytes is read.
_PIECE = 16 << 20  # This many bytes of a mapped file are in memory at once while it is hashed.
_THREAD_FROM = 2 * _PIECE  # A file of fewer bytes is hashed too quickly to be worth a thread.
# A write sets the file's time when it starts, and some file systems count in steps of two seconds.
_RECENT_NS = 2 * 10**9


class _Stamp(NamedTuple):
    """What a write to a file changes."""

    inode: tuple[int, int]
    size: int
    modified_ns: int
    changed_ns: int
    """A program cannot set this time back. Links and renames change it too."""


def _stamp(status: os.stat_result) -> _Stamp:
    return _Stamp((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Snapshot:
    """A small file is read. A large one is mapped, which outlives its removal or replacement.

    A mapping does follow writes to the file. So read `data` only between `watch()` and that watch's
    `unchanged()`, and keep no view of it: see `mapped.settle`. The constructor raises OSError.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.mapping: MappedFile | None = None
        self.first_digest: str | None = None
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            self.first_stamp = _stamp(status)
            if stat.S_ISCHR(status.st_mode):  # It may never end.
                raise OSError(errno.EINVAL, "it is a device")
            if status.st_size >= _MAP_FROM and os.name == "posix":
                self.mapping = MappedFile(file.fileno(), status.st_size)
                self.data = memoryview(self.mapping)
            else:
                self.data = memoryview(file.read())
                if stat.S_ISREG(status.st_mode) and _written(
                    self.first_stamp, _stamp(os.fstat(file.fileno()))
                ):
                    raise OSError(errno.EBUSY, "it changed while it was read; try again")
        # The first watch starts here, because the file's first reader may not know of it beforehand.
        self._first_watch: Watch | None = Watch(self, first=True)

    def watch(self) -> Watch:
        first, self._first_watch = self._first_watch, None
        return first or Watch(self, first=False)

    def stamp(self) -> _Stamp | None:
        """Returns None if the path no longer leads to this file. It may still be written under another."""
        try:
            now = _stamp(os.stat(self.path))
        except OSError:
            return None
        return now if now.inode == self.first_stamp.inode else None

    def digest(self) -> str:
        """Hashes what `data` holds now. It guards against accidents, not against an adversary."""
        hasher = xxhash.xxh3_128()
        for start in range(0, len(self.data), _PIECE):
            hasher.update(self.data[start : start + _PIECE])
            if self.mapping is not None:
                self.mapping.evict()
        return hasher.hexdigest()


def _written(before: _Stamp | None, after: _Stamp | None) -> bool:
    if before is None or after is None:
        return False
    return (before.size, before.modified_ns) != (after.size, after.modified_ns)


class Watch:
    """Tells whether a snapshot had its first contents all through a spell of reading.

    The digest decides, since the file's stamp misses some writes and cannot be read once the file has moved.
    Where the stamp shows the file to be quiet, one digest is enough, and it is computed beside the reader's
    work. Otherwise the file is hashed before and after.
    """

    def __init__(self, file: Snapshot, *, first: bool) -> None:
        self._file = file
        self._mapping = file.mapping
        self._differs = False
        self._thread: threading.Thread | None = None
        if self._mapping is None:
            return
        MappedFile.catch_truncation()
        self._stamp = file.first_stamp if first else file.stamp()
        recent = abs(time.time_ns() - file.first_stamp.changed_ns) < _RECENT_NS
        self._quiet = self._stamp == file.first_stamp and not recent
        if self._quiet and len(file.data) >= _THREAD_FROM:
            self._thread = threading.Thread(target=self._compare, name="onnx-light digest", daemon=True)
            try:
                self._thread.start()
                return
            except RuntimeError:  # The process may start no more threads.
                self._thread = None
        self._compare()

    def _compare(self) -> None:
        digest = self._file.digest()
        if self._file.first_digest is None:
            self._file.first_digest = digest
        elif digest != self._file.first_digest:
            self._differs = True

    @property
    def failed(self) -> bool:
        """Whether a change is known already."""
        return self._differs or (self._mapping is not None and self._mapping.truncated)

    def unchanged(self) -> bool:
        """Ends the spell."""
        if self._mapping is None:
            return True
        if self._thread:
            self._thread.join()
        if not self.failed and not (self._quiet and self._file.stamp() == self._stamp):
            self._compare()
        return not self.failed and not _written(self._stamp, self._file.stamp())
