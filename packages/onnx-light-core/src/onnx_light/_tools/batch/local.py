"""Scoring in this process, a batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import InputError, OnnxLightError
from .files import Shard, part_name
from .predictor import Predictor

_ROW_GROUP_BYTES = 16 << 20
_ROW_GROUPS_A_FILE = 16


def scored(predictor: Predictor, shards: Sequence[Shard], batch_size: int) -> Iterator[Any]:
    for shard in shards:
        done = shard.first_row
        for table in shard.read(batch_size):
            try:
                result = predictor(table)
            except OnnxLightError as error:
                error.args = (f"{shard.path}, rows {done} to {done + len(table) - 1}: {error}",)
                raise
            done += len(table)
            yield result


def _row_groups(tables: Iterable[Any], done: Callable[[int], object]) -> Iterator[Any]:
    pending: list[Any] = []
    size, schema = 0, None
    for table in tables:
        schema = schema or table.schema
        try:
            pending.append(table if table.schema == schema else table.select(schema.names).cast(schema))
        except pa.ArrowException as error:
            raise InputError(f"the outputs change their type or rank between batches: {error}") from None
        size += table.nbytes
        done(len(table))
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(pending)
            pending, size = [], 0
    if pending:
        yield pa.concat_tables(pending)


def write_locally(tables: Iterable[Any], folder: Path, done: Callable[[int], object]) -> None:
    groups = _row_groups(tables, done)
    for number, first in enumerate(groups):
        with pq.ParquetWriter(folder / part_name(number), first.schema) as writer:
            for group in itertools.chain([first], itertools.islice(groups, _ROW_GROUPS_A_FILE - 1)):
                writer.write_table(group)
