"""The tuning cache: one JSON file that processes and machines share (see docs/tuning-reference.md).

Readers take no lock and change nothing, because the file is only ever replaced whole.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base.errors import OnnxLightError, OnnxLightWarning
from .tuning_keys import Key, Machine, Values
from .tuning_path import cache_path, default_path

VERSION = 1

_LARGEST_BYTES = 32 << 20  # A larger file is something else, and is left alone.
_LOCK_WAIT_SECONDS = 60.0
_OPENING = b'{"version":%d,"entries":[' % VERSION  # Every cache starts so, white space aside.
_TEXT_FIELDS = ("processor", "simd", "library", "kernel", "implementation")
_FIELD_TYPES = {**dict.fromkeys(_TEXT_FIELDS, str), "values": dict}  # The others are integers.

Entries = dict[tuple[Machine, Key], dict[str, Any]]
"""The values are as the file has them: unchecked."""

_warned: set[str] = set()


class _Damaged(Exception):
    """The file cannot be read as a cache. It may never have been one."""


class _NotOurs(Exception):
    """The file must be neither used nor touched."""


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, OnnxLightWarning, stacklevel=2)


def _entry(position: int, entry: Any) -> tuple[tuple[Machine, Key], dict[str, Any]]:
    for name in (*Machine._fields, *Key._fields, "values"):
        if not isinstance(entry, dict) or type(entry.get(name)) is not _FIELD_TYPES.get(name, int):
            raise _Damaged(f"entry {position} has no valid {name!r}")
    machine, key = Machine(*map(entry.get, Machine._fields)), Key(*map(entry.get, Key._fields))
    return (machine, key), entry["values"]


def _number(text: str) -> float:
    """Some JSON tools write 2 as 2.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _document(path: Path) -> dict[str, Any]:
    """Returns the file's JSON. A missing file is an empty cache, and so is the blank one of `mktemp`."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _NotOurs("it is not a regular file")
        if status.st_size > _LARGEST_BYTES:
            raise _NotOurs("it is too large to be a tuning cache")
        data = path.read_bytes()
    except FileNotFoundError:
        data = b""
    if not data.strip():
        return {"version": VERSION, "entries": []}
    try:
        document = json.loads(data, parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise _Damaged(f"it is not JSON: {error}") from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int | float) and version > VERSION:
        raise _NotOurs(f"its format is version {version}, and this onnx-light knows version {VERSION}")
    if version != VERSION or not isinstance(document.get("entries"), list):
        raise _Damaged("it lacks a valid 'version' or 'entries'")
    return document


def _entries(document: Mapping[str, Any]) -> Entries:
    return dict(_entry(position, entry) for position, entry in enumerate(document["entries"], 1))


def _starts_as_a_cache(path: Path) -> bool:
    with path.open("rb") as file:
        head = b"".join(file.read(4 * len(_OPENING)).split())
    return _OPENING.startswith(head[: len(_OPENING)])


def _check_writable(path: Path) -> None:
    """Raises `_NotOurs` if a write would move, replace or empty a file that is no cache."""
    try:
        document = _document(path)
        _entries(document)
        if document.keys() != {"version", "entries"}:
            raise _NotOurs("it holds more than a tuning cache does")
    except _Damaged as damage:
        if not (_starts_as_a_cache(path) or path == cache_path(default_path())):
            raise _NotOurs(f"it is no tuning cache ({damage}); delete it if it was one") from None
    lock, draft = Path(f"{path}.lock"), Path(f"{path}.new")
    with contextlib.suppress(FileNotFoundError):  # Another writer may rename its draft at any moment.
        if lock.exists() and lock.stat().st_size:
            raise _NotOurs(f"{lock} is in the way of its lock")
        if draft.exists() and not _starts_as_a_cache(draft):
            raise _NotOurs(f"{draft} is in the way of its new version")


def _load_or_set_aside(path: Path) -> Entries:
    """It needs the lock: without it, a good file that has just replaced the damaged one could be moved."""
    try:
        return _entries(_document(path))
    except _Damaged as damage:
        aside, copies = f"{path}.damaged", 0
        while os.path.lexists(aside):
            copies += 1
            aside = f"{path}.damaged-{copies}"
        path.rename(aside)
        warn_once(f"the tuning cache {path} is damaged ({damage}) and was moved to {aside}")
        return {}


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "another process holds its lock"
    return getattr(error, "strerror", None) or str(error)


def read(path: Path) -> Entries:
    """It never fails: a cache that cannot be used counts as empty, after one warning."""
    if str(path) == os.devnull:
        return {}
    try:
        return _entries(_document(path))
    except _Damaged as damage:
        warn_once(f"the tuning cache {path} is ignored: it is damaged, or is something else ({damage})")
    except (OSError, _NotOurs) as error:
        warn_once(f"the tuning cache {path} is ignored: {_reason(error)}")
    return {}


def _replace(path: Path, entries: Entries) -> None:
    listed = [
        {**machine._asdict(), **key._asdict(), "values": dict(sorted(entries[machine, key].items()))}
        for machine, key in sorted(entries)
    ]
    draft = Path(f"{path}.new")  # The lock makes one name enough, so killed writers leave no pile.
    try:
        draft.unlink(missing_ok=True)
        with draft.open("x", encoding="ascii") as file:
            file.write(json.dumps({"version": VERSION, "entries": listed}, indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def update(path: Path, machine: Machine, changes: Mapping[Key, Values]) -> bool:
    """Merges the values into the file, and says whether that changed it.

    Without changes, it only finds out whether the file could be written.
    """
    import filelock

    try:
        _check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock", timeout=_LOCK_WAIT_SECONDS):
            entries = _load_or_set_aside(path)
            merged = entries | {
                (machine, key): entries.get((machine, key), {}) | values for key, values in changes.items()
            }
            if all(repr(entries.get((machine, key))) == repr(merged[machine, key]) for key in changes):
                return False  # It compares by repr, since True equals 1 and is no valid value.
            _replace(path, merged)
            return True
    except (OSError, NotImplementedError, _NotOurs) as error:
        raise OnnxLightError(
            f"cannot write the tuning cache {path}: {_reason(error)}. Choose another file with --cache"
        ) from None
