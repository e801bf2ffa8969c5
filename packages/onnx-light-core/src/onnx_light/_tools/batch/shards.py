"""Reads some rows of one Parquet file, a batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import InputError
from .categoricals import has_dictionary, without_unused_categories

_READ_BUFFER_BYTES = 1 << 20  # Without a buffer, pyarrow reads a row group whole.


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """An error while the file is open becomes an `InputError` that names it."""
    try:
        with pq.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
            raise InputError(
                f"{path} is a CSV file, and `batch` reads only Parquet. Save it as Parquet first, for "
                "instance with pyarrow.parquet.write_table(pyarrow.csv.read_csv(OLD), NEW)"
            ) from None
        raise InputError(
            f"cannot read {path} as Parquet (CSV and other formats must be converted first): {error}"
        ) from None


@dataclass(frozen=True)
class Shard:
    """Some rows of one file: what one task reads."""

    path: Path
    first_row: int
    rows: int
    columns: Any
    """The Arrow schema of the tables that `read` yields, whatever the file itself has."""
    partition: Mapping[str, str | None]
    """The columns that the folders above the file spell as NAME=VALUE."""
    index: Mapping[str, range]
    """The pandas index of the whole file, by its column, if only the file's metadata holds it."""

    def place(self, first_row: int, rows: int) -> str:
        return f"{self.path}, rows {first_row} to {first_row + rows - 1}"

    def split(self, rows: int) -> list[Shard]:
        return [
            replace(self, first_row=self.first_row + start, rows=min(rows, self.rows - start))
            for start in range(0, self.rows, rows)
        ]

    def read(self, batch_size: int) -> Iterator[tuple[int, Any]]:
        """Yields tables of up to `batch_size` rows, each after the number of its first row in the file."""
        end = self.first_row + self.rows
        with open_parquet(self.path) as file:
            for start, rows, stored in self._batches(file, batch_size):
                first, last = max(start, self.first_row), min(start + rows, end)
                if first < last:
                    wanted = {name: values[first - start : last - start] for name, values in stored.items()}
                    arrays = [self._column(field, wanted, first, last) for field in self.columns]
                    yield first, pa.Table.from_arrays(arrays, schema=self.columns)
                if last == end:
                    return

    def _batches(self, file: Any, batch_size: int) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Yields the first row, the number of rows and the columns of each batch of our row groups."""
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = [0, *itertools.accumulate(sizes)]
        groups = [group for group in range(len(sizes)) if starts[group + 1] > self.first_row]
        names = set(self.columns.names)
        fields = [field for field in file.schema_arrow if field.name in names]
        coded = [field.name for field in fields if has_dictionary(field.type)]
        plain = [field.name for field in fields if field.name not in coded]
        # pyarrow would copy a dictionary for every batch, so those columns come a row group at a time.
        for run in [[group] for group in groups] if coded else [groups]:
            whole = file.read_row_groups(run, coded, use_threads=False) if coded else {}
            offset = 0
            for batch in file.iter_batches(batch_size, run, plain, use_threads=False):
                stored = {name: batch[name] for name in plain}
                for name in coded:
                    values = whole[name].slice(offset, len(batch)).combine_chunks()
                    stored[name] = without_unused_categories(values) if offset else values
                yield starts[run[0]] + offset, len(batch), stored
                offset += len(batch)

    def _column(self, field: Any, stored: Mapping[str, Any], first: int, last: int) -> Any:
        if field.name in stored:
            values = stored[field.name]
        elif field.name in self.index:
            labels = self.index[field.name][first:last]
            values = pa.array(np.arange(len(labels), dtype=np.int64) * labels.step + labels.start)
        else:
            values = pa.repeat(self.partition.get(field.name), last - first)
        try:
            return _cast_exactly(values, field.type)
        except (ValueError, pa.ArrowException) as error:
            raise InputError(
                f"{self.path}: the column {field.name!r} is {values.type}, and does not convert to "
                f"{field.type}, which the other files call for: {error}"
            ) from None


def _cast_exactly(values: Any, kind: Any) -> Any:
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    result = values.cast(kind)
    # Arrow's own checks let "007" become 7, 2 become true, and a decimal become the nearest float.
    flat = not (values.type.num_fields or has_dictionary(values.type) or pa.types.is_floating(values.type))
    if flat and not result.cast(values.type).equals(values):
        raise ValueError("some of its values would change")
    return result
