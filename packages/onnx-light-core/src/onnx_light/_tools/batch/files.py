"""The Parquet files that are read, and the folder that is written."""

from __future__ import annotations

import bisect
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import InputError

_BUFFER = 1 << 20  # without one, a row group is read whole
_UNFINISHED = ".unfinished-"
_PART = re.compile(r"part-[0-9]+\.parquet")


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with pq.ParquetFile(path, buffer_size=_BUFFER, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None


@dataclass(frozen=True)
class Shard:
    """Some rows of one file: what one task reads."""

    path: Path
    first_row: int
    rows: int
    partition: dict[str, str]
    """Columns that the folders above it spell as NAME=VALUE."""

    def split(self, rows: int) -> list[Shard]:
        starts = range(0, self.rows, rows)
        return [replace(self, first_row=self.first_row + n, rows=min(rows, self.rows - n)) for n in starts]

    def read(self, batch_size: int) -> Iterator[Any]:
        with _reading(self.path) as file:
            sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
            starts, end = [0, *itertools.accumulate(sizes)], self.first_row + self.rows
            groups = range(bisect.bisect_right(starts, self.first_row) - 1, file.num_row_groups)
            at = starts[groups.start]
            for batch in file.iter_batches(batch_size, groups, use_threads=False):
                skipped = max(self.first_row - at, 0)
                table = pa.Table.from_batches([batch]).slice(skipped, end - at - skipped)
                at += len(batch)
                for name, value in self.partition.items():
                    if name not in table.column_names:
                        table = table.append_column(name, pa.repeat(value, len(table)))
                if len(table):
                    yield table
                if at >= end:
                    return


def _files(data: Path) -> list[Path]:
    if not data.is_dir():
        if not data.exists():
            raise InputError(f"there is no file or folder {data}")
        return [data]
    # Writers keep their own notes and unfinished work under names that start with . or _.
    found = [
        path
        for path in sorted(data.rglob("*"))
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(data).parts)
    ]
    if not found:
        raise InputError(f"{data} holds no Parquet files")
    return found


def find_shards(data: Path) -> list[Shard]:
    """One for each file that has rows, in order."""
    shards: list[Shard] = []
    first: tuple[Path, dict[str, Any]] | None = None
    for path in _files(data):
        with _reading(path) as file:
            metadata, schema = file.metadata, file.schema_arrow
        folders = (part.partition("=") for part in path.relative_to(data).parts[:-1])
        partition = {unquote(name): unquote(value) for name, equals, value in folders if equals}
        types = dict.fromkeys(partition, pa.string()) | dict(zip(schema.names, schema.types, strict=True))
        first = first or (path, types)
        if differing := sorted(name for name in types | first[1] if types.get(name) != first[1].get(name)):
            raise InputError(f"{first[0]} and {path} differ in the columns {differing[:10]}")
        if metadata.num_rows:
            shards.append(Shard(path.absolute(), 0, metadata.num_rows, partition))
    if not shards:
        raise InputError(f"{data} has no rows")
    return shards


def check_output(output: Path, data: Path, overwrite: bool) -> None:
    ours, theirs = output.resolve(), data.resolve()
    if theirs.is_relative_to(ours) or ours.is_relative_to(theirs):
        raise InputError(f"the output {output} and the data {data} must not lie inside one another")
    if output.exists() and not output.is_dir():
        raise InputError(f"the output must be a folder, and {output} is a file")
    try:
        present = sorted(output.iterdir()) if output.exists() else []
    except OSError as error:
        raise InputError(f"cannot write to {output}: {error.strerror}") from None
    for path in present:
        if path.name.startswith(_UNFINISHED):
            raise InputError(f"another job is writing to {output}; if it was killed, remove {path}")
    if present and not overwrite:
        raise InputError(f"{output} is not empty: name another folder, or replace it with --overwrite")
    for path in present:
        if not (path.is_file() and _PART.fullmatch(path.name)):
            raise InputError(
                f"{output} holds {path.name}, which `batch` did not write, so it is not replaced"
            )


@contextmanager
def staged(output: Path, data: Path, overwrite: bool) -> Iterator[Path]:
    """A hidden folder inside `output`, whose parts move up once all are written. A failure leaves no trace.

    It is inside because `output` may be a mount point, and because a second job must find it occupied.
    """
    check_output(output, data, overwrite)
    new = not output.exists()
    scratch = output.absolute() / f"{_UNFINISHED}{os.getpid()}-{secrets.token_hex(4)}"
    try:
        old = list(output.glob("part-*.parquet")) if overwrite else []
        scratch.mkdir(parents=True)
        yield scratch
        for path in old:
            path.unlink()
        for number, path in enumerate(sorted(scratch.glob("*.parquet"))):
            target = output / part_name(number)
            if target.exists():
                raise InputError(f"another job has written {target} meanwhile")
            path.rename(target)
    except OSError as error:
        raise InputError(f"cannot write to {output}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if new and output.is_dir() and not any(output.iterdir()):
            output.rmdir()
