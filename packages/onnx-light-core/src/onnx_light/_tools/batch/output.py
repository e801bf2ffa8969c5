"""The folder that a job writes. Whenever the job stops, the folder holds the old result or the new.

A job writes its parts in a hidden folder inside the output folder, which may be a mount point:

    .unfinished-lock            held while a job runs
    .unfinished-PID-RANDOM/
        new/                    the new parts
        old/                    hard links to the old parts
        current -> old or new

No system call replaces several files at once. So each part first becomes a symbolic link that leads through
`current` to the old part, and one rename then points `current` at the new ones. `_finish` puts real files
back in place of the links. If the job is killed before that, the next job does it.
"""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import InputError

MARK = {b"onnx_light": b"batch"}
"""Every part has this in its metadata, by which a later job knows that it may replace it."""

_LOCK = ".unfinished-lock"
_WORK_FOLDER = re.compile(r"\.unfinished-[0-9]+-[0-9a-f]{8}")
_PART = re.compile(r"part-[0-9]{6,}\.parquet")


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def check_apart(output: Path, data: Path, files: Sequence[Path]) -> None:
    """Refuses an output folder that holds any of the data, or that is read as part of it."""
    target = Path(os.path.realpath(output))
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(data.absolute())}
    for path in (data, *folders, *files):
        source = Path(os.path.realpath(path))
        if source.is_relative_to(target) or target.is_relative_to(source):
            raise InputError(f"the output {output} and the data {path} must not lie inside one another")


@contextmanager
def staged(output: Path, overwrite: bool, is_output: Callable[[str], bool]) -> Iterator[Path]:
    """Yields an empty folder. The Parquet files that are put in it become the result, in order of name.

    `is_output` says whether a column may be one that the model makes.
    """
    try:
        with _locked(output):
            for leftover in output.iterdir():
                if _WORK_FOLDER.fullmatch(leftover.name):
                    _finish(leftover)
            _replaceable_parts(output, overwrite, is_output)
            work = output.absolute() / f".unfinished-{os.getpid()}-{secrets.token_hex(4)}"
            try:
                (work / "written").mkdir(parents=True)
                yield work / "written"
                # The folder is checked again, since files may have come while the job ran.
                _switch(work, _replaceable_parts(output, overwrite, is_output))
            finally:
                _finish(work)
    except OSError as error:
        raise InputError(f"cannot write to {output}: {error.strerror or error}") from None


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    """Keeps other jobs out. The system releases the lock when its holder dies."""
    if output.exists() and not output.is_dir():
        raise InputError(f"the output must be a folder, and {output} is a file")
    is_new = not output.exists()
    output.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(output / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another job is writing to {output}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (output / _LOCK).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # This fails unless the folder is empty.
                output.rmdir()


def _replaceable_parts(output: Path, overwrite: bool, is_output: Callable[[str], bool]) -> list[Path]:
    """Returns the old result. It raises if the folder holds anything that may not be replaced."""
    present = sorted(
        path for path in output.iterdir() if path.name != _LOCK and not _WORK_FOLDER.fullmatch(path.name)
    )
    if present and not overwrite:
        raise InputError(f"{output} is not empty: name another folder, or replace it with --overwrite")
    for number, path in enumerate(present):
        if not _is_our_part(path, number, is_output):
            raise InputError(
                f"{output} holds {path.name}, which is no part of a result of `batch`, so nothing is "
                "replaced: move that file away, or name another folder"
            )
    return present


def _is_our_part(path: Path, number: int, is_output: Callable[[str], bool]) -> bool:
    if not _PART.fullmatch(path.name) or path.is_symlink() or not path.is_file():
        return False
    try:
        layout = pq.read_schema(path)
    except (OSError, pa.ArrowException):
        return False
    if layout.metadata:
        return MARK.items() <= layout.metadata.items()
    # Earlier versions wrote no metadata. Their parts are numbered without gaps, and end with an output.
    return path.name == part_name(number) and bool(layout.names) and is_output(layout.names[-1])


def _switch(work: Path, old_parts: Sequence[Path]) -> None:
    """Makes the written files the result that readers of the output folder see."""
    old, new, current = work / "old", work / "new", work / "current"
    new.mkdir()
    for number, path in enumerate(sorted((work / "written").glob("*.parquet"))):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        path.rename(new / part_name(number))
    names = sorted({path.name for path in (*old_parts, *new.iterdir())})
    if len(names) == 1:
        (new / names[0]).replace(work.parent / names[0])
        return
    layout = pq.read_schema(new / part_name(0))
    _pad(new, names, layout)
    try:
        old.mkdir()
        for path in old_parts:
            os.link(path, old / path.name)
        _pad(old, names, pq.read_schema(old_parts[0]) if old_parts else layout)
        current.symlink_to(old.name, target_is_directory=True)
    except OSError:
        # The file system has no links. `_finish` moves the parts one by one, in this job or in the next.
        new.rename(current)
        return
    for name in names:
        _replace_with_link(work.parent / name, Path(work.name, current.name, name), work)
    _replace_with_link(current, Path(new.name), work)


def _pad(folder: Path, names: Sequence[str], layout: Any) -> None:
    """Adds parts without rows where one result has fewer parts than the other, so that no link dangles."""
    for name in names:
        if not (folder / name).exists():
            pq.write_table(layout.empty_table(), folder / name)


def _replace_with_link(path: Path, target: Path, work: Path) -> None:
    (work / "link").symlink_to(target)
    (work / "link").replace(path)


def _finish(work: Path) -> None:
    """Moves the parts of the current result up, and removes the rest. It may be interrupted and repeated."""
    for part in sorted((work / "current").glob("*.parquet")):
        target = work.parent / part.name
        if pq.read_metadata(part).num_rows:
            part.replace(target)
        else:
            target.unlink(missing_ok=True)
    if (work / "current").is_symlink():
        (work / "current").unlink()
    shutil.rmtree(work, ignore_errors=True)
