"""The tuning cache: one JSON file that processes and machines share. docs/tuning.md has its format.

Readers take no lock, because the file is only ever replaced whole.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import stat
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base.errors import OnnxLightError, OnnxLightWarning
from .tuning_keys import Key, Machine, Values

VERSION = 1
VARIABLE = "ONNX_LIGHT_TUNING_CACHE"

_LARGEST = 32 << 20  # bytes; a larger file is something else, and is left alone
_WRITER_PATIENCE, _READER_PATIENCE = 60.0, 0.2  # seconds to wait for the lock
_TEXT_FIELDS = ("processor", "simd", "library", "kernel", "implementation")

Entries = dict[tuple[Machine, Key], dict[str, Any]]
"""The values are as the file has them: unchecked."""

_warned: set[str] = set()


class _Damaged(Exception):
    pass


class _NotOurs(Exception):
    """The file must be neither used nor touched."""


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, OnnxLightWarning, stacklevel=2)


def cache_path(explicit: str | os.PathLike[str] | None = None) -> Path:
    chosen = explicit or os.environ.get(VARIABLE)
    if not chosen:
        import platformdirs

        chosen = os.path.join(platformdirs.user_cache_dir("onnx-light", appauthor=False), "tuning.json")
    return Path(os.path.realpath(os.path.expanduser(chosen)))  # replacing a link would break it


def _entry(position: int, entry: Any) -> tuple[tuple[Machine, Key], dict[str, Any]]:
    for name in (*Machine._fields, *Key._fields, "values"):
        kind = dict if name == "values" else str if name in _TEXT_FIELDS else int
        if not isinstance(entry, dict) or type(entry.get(name)) is not kind:
            raise _Damaged(f"entry {position} has no valid {name!r}")
    machine, key = Machine(*map(entry.get, Machine._fields)), Key(*map(entry.get, Key._fields))
    return (machine, key), entry["values"]


def _number(text: str) -> float:
    """Some JSON tools write 2 as 2.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _load(path: Path) -> Entries:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _NotOurs("it is not a regular file")
        if status.st_size > _LARGEST:
            raise _NotOurs("it is too large to be a tuning cache")
        data = path.read_bytes()
    except FileNotFoundError:
        return {}
    if not data.strip():  # as mktemp leaves it
        return {}
    try:
        document = json.loads(data, parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise _Damaged(f"it is not JSON: {error}") from None
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) in (int, float) and version > VERSION:  # type: ignore[operator]
        raise _NotOurs(f"its format is version {version}, and this onnx-light knows version {VERSION}")
    if version != VERSION or not isinstance(document.get("entries"), list):
        raise _Damaged("it lacks a valid 'version' or 'entries'")
    return dict(itertools.starmap(_entry, enumerate(document["entries"], 1)))


def _lock(path: Path, patience: float) -> contextlib.AbstractContextManager[Any]:
    """The system releases it when its holder dies. Waiting too long raises an OSError."""
    import filelock

    return filelock.FileLock(f"{path}.lock", timeout=patience)


def _load_or_set_aside(path: Path) -> Entries:
    """Needs the lock: without it, a good file that has just replaced the damaged one could be moved."""
    try:
        return _load(path)
    except _Damaged as damage:
        names = (f"{path}.damaged{f'-{count}' if count else ''}" for count in itertools.count())
        aside = next(name for name in names if not os.path.lexists(name))
        path.rename(aside)
        warn_once(f"the tuning cache {path} is damaged ({damage}) and was moved to {aside}")
        return {}


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "another process holds its lock"
    return getattr(error, "strerror", None) or str(error)


def read(path: Path) -> Entries:
    """Never fails: a cache that cannot be used counts as empty, after one warning."""
    if str(path) == os.devnull:
        return {}
    try:
        return _load(path)
    except _Damaged as damage:
        with contextlib.suppress(OSError, NotImplementedError, _NotOurs), _lock(path, _READER_PATIENCE):
            return _load_or_set_aside(path)
        warn_once(f"the tuning cache {path} is damaged ({damage}) and is ignored")
    except (OSError, _NotOurs) as error:
        warn_once(f"the tuning cache {path} is ignored: {_reason(error)}")
    return {}


def _replace(path: Path, entries: Entries) -> None:
    listed = [
        {**machine._asdict(), **key._asdict(), "values": dict(sorted(entries[machine, key].items()))}
        for machine, key in sorted(entries)
    ]
    scratch = Path(f"{path}.new")  # the lock makes one name enough, so killed writers leave no pile
    try:
        scratch.unlink(missing_ok=True)
        with scratch.open("x", encoding="ascii") as file:
            file.write(json.dumps({"version": VERSION, "entries": listed}, indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            scratch.chmod(stat.S_IMODE(path.stat().st_mode))
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def update(path: Path, machine: Machine, changes: Mapping[Key, Values]) -> bool:
    """Merges the values into the file, and says whether that changed it.

    Without changes, it only finds out whether the file could be written.
    """
    try:
        with contextlib.suppress(_Damaged):
            _load(path)  # so that no lock file appears beside something that is not ours
        path.parent.mkdir(parents=True, exist_ok=True)
        with _lock(path, _WRITER_PATIENCE):
            entries = _load_or_set_aside(path)
            merged = entries | {
                (machine, key): entries.get((machine, key), {}) | values for key, values in changes.items()
            }
            if all(repr(entries.get((machine, key))) == repr(merged[machine, key]) for key in changes):
                return False  # by repr, since True equals 1 and is no valid value
            _replace(path, merged)
            return True
    except (OSError, NotImplementedError, _NotOurs) as error:
        raise OnnxLightError(
            f"cannot write the tuning cache {path}: {_reason(error)}. Choose another file with --cache"
        ) from None
