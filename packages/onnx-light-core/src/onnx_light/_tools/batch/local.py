"""Scoring in this process, a batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import InputError, OnnxLightError
from .output import MARK, part_name
from .predictor import Predictor, read_fed_column
from .shards import Shard, open_parquet

_ROW_GROUP_BYTES = 16 << 20
_ROW_GROUPS_PER_FILE = 16


@contextmanager
def _naming(place: str) -> Iterator[None]:
    """Puts the place before the message of an error."""
    try:
        yield
    except OnnxLightError as error:
        error.args = (f"{place}: {error}",)
        raise


def scored(predictor: Predictor, shards: Sequence[Shard], batch_size: int) -> Iterator[Any]:
    for shard in shards:
        for first_row, table in shard.read(batch_size):
            with _naming(shard.place(first_row, len(table))):
                result = predictor(table)
            yield result


def refuse_known_nulls(shards: Sequence[Shard], fed: Collection[str], batch_size: int) -> None:
    """Raises now for the nulls that the files' statistics point to, rather than hours into the job.

    The statistics count an empty list as a null too, so the row groups that they point to are read.
    """
    fields = [field for field in shards[0].columns if field.name in fed]
    fields = [field for field in fields if not pa.types.is_floating(field.type)]
    for shard in shards if fields else ():
        for field, first_row, rows in list(_row_groups_with_nulls(shard, fields)):
            suspect = replace(shard, first_row=first_row, rows=rows, columns=pa.schema([field]))
            for start, table in suspect.read(batch_size):
                with _naming(shard.place(start, len(table))):
                    read_fed_column(field.name, table[0])


def _row_groups_with_nulls(shard: Shard, fields: Sequence[Any]) -> Iterator[tuple[Any, int, int]]:
    """Yields a field, a first row and a number of rows."""
    with open_parquet(shard.path) as file:
        metadata, paths = file.metadata, [leaf.path for leaf in file.schema]
        typed = {field.name for field in file.schema_arrow if not pa.types.is_null(field.type)}
    for field in fields:
        leaves = [index for index, path in enumerate(paths) if f"{path}.".startswith(f"{field.name}.")]
        if field.name not in typed:
            yield field, 0, 1  # The column is a partition, an index, or null throughout. One row tells.
            continue
        first_row = 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            statistics = [group.column(leaf).statistics for leaf in leaves]
            if any(found and found.null_count for found in statistics):
                yield field, first_row, group.num_rows
            first_row += group.num_rows


def check_same_columns(first: Any, other: Any) -> None:
    """Takes the Arrow schemas of two results."""
    for expected, found in zip(first, other, strict=True):
        if found.type != expected.type:
            raise InputError(
                f"the output {found.name!r} changes its type or rank between batches, "
                f"from {expected.type} to {found.type}"
            )


def _row_groups(tables: Iterable[Any], on_rows: Callable[[int], object]) -> Iterator[Any]:
    """Joins batches. A row group is in one chunk, so that each of its categoricals has one dictionary."""
    pending: list[Any] = []
    size, layout = 0, None
    for table in tables:
        layout = layout or table.schema
        if table.schema != layout:
            check_same_columns(layout, table.schema)
        pending.append(table)
        size += table.nbytes
        on_rows(len(table))
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(pending).combine_chunks()
            pending, size = [], 0
    if pending:
        yield pa.concat_tables(pending).combine_chunks()


def write_parts(tables: Iterable[Any], folder: Path, on_rows: Callable[[int], object]) -> None:
    """Calls `on_rows` with the number of rows of each table."""
    groups = _row_groups(tables, on_rows)
    for number, first in enumerate(groups):
        layout = first.schema.with_metadata({**(first.schema.metadata or {}), **MARK})
        with pq.ParquetWriter(folder / part_name(number), layout) as writer:
            for group in itertools.chain([first], itertools.islice(groups, _ROW_GROUPS_PER_FILE - 1)):
                writer.write_table(group, row_group_size=len(group))
