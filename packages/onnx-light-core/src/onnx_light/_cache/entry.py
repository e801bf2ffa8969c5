"""The file of one entry.

It holds a header with the key, then blobs of weights, then a manifest in JSON, then the manifest's offset,
and last a digest of all that. Nothing in it is code.
"""

from __future__ import annotations

import json
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from .._base.dtypes import Array, DType
from .._base.mapped import LastingFile

_MAGIC = b"onnx-light plan\n"
_ALIGNMENT = 64  # Kernels need this of the memory that they pack into.
_OFFSET_BYTES, _DIGEST_BYTES = 8, 16
_THREAD_FROM = 32 << 20  # A file of fewer bytes is hashed too quickly to be worth a thread.


class Uncacheable(Exception):
    """Its message says why the cache cannot serve a plan."""


def _header(key: str) -> bytes:
    return (_MAGIC + key.encode()).ljust(_ALIGNMENT)


def _mapped(path: Path) -> LastingFile:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size <= _ALIGNMENT:
            raise Uncacheable("its file is damaged")
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise Uncacheable("another user may have written its file")
        LastingFile.catch_truncation()
        return LastingFile(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def _manifest(data: memoryview) -> dict[str, Any]:
    """Raises ValueError if the file is damaged."""
    end = len(data) - _OFFSET_BYTES - _DIGEST_BYTES
    start = int.from_bytes(data[end : end + _OFFSET_BYTES], "little")
    if bytes(data[start : start + 1]) != b"{":
        raise ValueError("it has no manifest")
    return json.loads(bytes(data[start:end]))


def model_of(path: Path) -> str | None:
    """Returns the name of the model that an entry was made from, or None if it cannot be read."""
    try:
        return str(_manifest(memoryview(_mapped(path)))["model"])
    except (OSError, ValueError, KeyError, RecursionError, Uncacheable):
        return None


class Entry:
    """A mapped file. The constructor raises if it cannot be used, and so does `check`, which must follow.

    The entry of a further plan has that of the usual plan as its `base`, and uses its blobs too.
    """

    def __init__(self, path: Path, key: str, base: Entry | None = None) -> None:
        file = _mapped(path)
        data = self._data = memoryview(file)
        if data[:_ALIGNMENT] != _header(key):
            raise Uncacheable("its file belongs to another entry")
        self.manifest = _manifest(data)
        listed = [(data[at : at + size], name) for at, size, name in self.manifest["blobs"]]
        self.digest = data[-_DIGEST_BYTES:].hex()
        self.files: list[LastingFile] = [*base.files, file] if base else [file]
        self.blobs: list[tuple[memoryview, str]] = [*base.blobs, *listed] if base else listed
        """Each comes with the digest of its contents."""

    def check(self, meanwhile: Callable[[], object]) -> None:
        """Reads the whole file, and calls `meanwhile`. A large file is read on another thread."""
        digests: list[str] = []
        reader = threading.Thread(
            target=lambda: digests.append(xxhash.xxh3_128_hexdigest(self._data[:-_DIGEST_BYTES]))
        )
        is_beside = len(self._data) >= _THREAD_FROM
        if is_beside:
            reader.start()
        else:
            reader.run()
        try:
            meanwhile()
        finally:
            if is_beside:
                reader.join()
        if digests != [self.digest]:
            raise Uncacheable("its file is damaged")

    def array(self, blob: int, dtype: DType = DType.UINT8, shape: list[int] | None = None) -> Array:
        array = np.frombuffer(self.blobs[blob][0], dtype.numpy)
        return array if shape is None else array.reshape(shape)


class EntryWriter:
    """It stores equal blobs once. Passing `limit`, in bytes, raises Uncacheable."""

    def __init__(self, file: IO[bytes], key: str, base: Entry | None, limit: float) -> None:
        self._file = file
        self._limit = limit
        self._hasher = xxhash.xxh3_128()
        self._size = 0
        self._blobs: list[tuple[int, int, str]] = []
        self._numbers = {name: number for number, (_, name) in enumerate(base.blobs if base else ())}
        self._write(_header(key))

    def _write(self, data: bytes | memoryview) -> None:
        self._size += len(data)
        if self._size > self._limit:
            raise Uncacheable("it is larger than the folder's limit")
        self._hasher.update(data)
        self._file.write(data)

    def add(self, data: memoryview) -> int:
        """Takes bytes, and returns the number of their blob."""
        name = xxhash.xxh3_128_hexdigest(data)
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers)
            self._blobs.append((self._size, len(data), name))
            self._write(data)
            self._write(bytes(-self._size % _ALIGNMENT))
        return self._numbers[name]

    def add_array(self, array: Array) -> int:
        return self.add(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def finish(self, manifest: dict[str, Any]) -> None:
        start = self._size
        try:
            text = json.dumps({**manifest, "blobs": self._blobs}, separators=(",", ":"))
        except TypeError as error:
            raise Uncacheable(f"it holds a name that is not text: {error}") from None
        self._write(text.encode())
        self._write(start.to_bytes(_OFFSET_BYTES, "little"))
        self._file.write(self._hasher.digest())
        self._file.flush()
