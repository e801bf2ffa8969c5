"""Finds the Parquet files of a dataset, and the one set of columns that they are all read as."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs

from ..._base.errors import InputError
from . import categoricals, pandas_metadata
from .shards import Shard, open_parquet

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def find_shards(data: Path, fed: Collection[str] = ()) -> list[Shard]:
    """Returns one shard for each file that has rows, in order. They all have the same `columns`."""
    paths, layouts, row_counts = [], [], []
    for path in _list_files(data):
        with open_parquet(path) as file:
            layout, rows = file.schema_arrow, file.metadata.num_rows
        if len(set(layout.names)) < len(layout.names):
            raise InputError(f"{path} has two columns named {max(layout.names, key=layout.names.count)!r}")
        if rows:
            paths.append(path)
            layouts.append(layout)
            row_counts.append(rows)
    if not paths:
        raise InputError(f"{data} has no rows")

    partitions, partition_fields = _partitions(data.absolute(), paths)
    order = list(range(len(paths)))
    if partition_fields:  # The rows were regrouped, so a range can only be laid over them as pandas does it.
        order.sort(key=lambda file: str(paths[file]))
    layouts, indexes = pandas_metadata.with_index_columns(layouts, row_counts, order)
    fields = _common_fields(paths, layouts, fed)
    for field in partition_fields:
        fields.setdefault(field.name, field)
    columns = pa.schema(fields.values())
    columns = columns.with_metadata(pandas_metadata.merged(layouts, columns))
    return [
        Shard(path, 0, rows, columns, partition, index)
        for path, rows, partition, index in zip(paths, row_counts, partitions, indexes, strict=True)
    ]


def _natural_order(path: Path) -> list[Any]:
    """A sort key by which part.2 comes before part.10. Splitting puts the numbers at the odd positions."""
    key = []
    for name in path.parts:
        pieces = re.split(r"([0-9]+)", name)
        numbered = [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]
        key.append((numbered, name))
    return key


def _list_files(data: Path) -> list[Path]:
    if not data.exists():
        raise InputError(f"there is no file or folder {data}")
    root = data.absolute()
    if not data.is_dir():
        return [root]
    try:
        # With a given schema, pyarrow opens no file, so that we can say which one is unreadable.
        local = pyarrow.fs.LocalFileSystem()
        found = pyarrow.dataset.dataset(str(root), pa.schema([]), "parquet", local).files
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot list the files of {data}: {error}") from None
    if not found:
        raise InputError(f"{data} holds no Parquet files")
    paths = sorted(map(Path, found), key=_natural_order)
    for folder in dict.fromkeys(path.parent for path in paths):
        above = [parent for parent in folder.parents if parent.is_relative_to(root)]
        if any(os.path.samefile(folder, parent) for parent in above):
            raise InputError(f"{folder} leads back to a folder above it, so its rows would be read again")
    return paths


def _partitions(root: Path, paths: Sequence[Path]) -> tuple[list[dict[str, Any]], list[Any]]:
    """Returns each file's values of the columns that its folders spell as NAME=VALUE, and their fields.

    As in pyarrow, a column of whole numbers is of integers. Unlike there, "007" stays text.
    """
    partitions: list[dict[str, Any]] = []
    for path in paths:
        pairs = [folder.split("=", 1) for folder in path.relative_to(root).parts[:-1] if "=" in folder]
        partitions.append({unquote(name): unquote(text) for name, text in pairs})
    fields = []
    for name in dict.fromkeys(name for partition in partitions for name in partition):
        texts = {partition.get(name, _HIVE_NULL) for partition in partitions} - {_HIVE_NULL}
        kind = pa.string()
        if texts and all(_PLAIN_INTEGER.fullmatch(text) for text in texts):
            kind = pa.int32() if all(-(2**31) <= int(text) < 2**31 for text in texts) else pa.int64()
        fields.append(pa.field(name, kind))
        for partition in partitions:
            text = partition.get(name, _HIVE_NULL)
            partition[name] = None if text == _HIVE_NULL else text
    return partitions, fields


def _common_fields(paths: Sequence[Path], layouts: Sequence[Any], fed: Collection[str]) -> dict[str, Any]:
    """Returns a field for each column that any file has, of a type that holds every file's values."""
    found: dict[str, dict[Path, Any]] = {}
    for path, layout in zip(paths, layouts, strict=True):
        for field in layout:
            found.setdefault(field.name, {})[path] = field
    common = {}
    for name, by_file in found.items():
        fields = list(by_file.values())
        # pandas makes a column without values one of floats. In a fed column that means NaN, but in a
        # carried one such a file has no say.
        if name not in fed and any(field.type != fields[0].type for field in fields):
            fields = [field for path, field in by_file.items() if not _is_all_null(path, name)] or fields
        field = _promoted(fields)
        if len(fields) < len(paths) or any(other.nullable for other in fields):
            field = field.with_nullable(True)
        common[name] = categoricals.with_room(field, _chunks(by_file, name))
    return common


def _promoted(fields: Sequence[Any]) -> Any:
    """Where pyarrow knows no common type, the first one wins, as it does in `pyarrow.dataset`."""
    common = fields[0]
    for field in fields:
        if field.type != common.type:
            try:
                pair = [pa.schema([common]), pa.schema([field])]
                common = pa.unify_schemas(pair, promote_options="permissive").field(0)
            except pa.ArrowException:
                continue
    return common


def _is_all_null(path: Path, name: str) -> bool:
    with open_parquet(path) as file:
        leaves = [leaf.path for leaf in file.schema]
        if name not in leaves:  # It is a nested column, whose statistics do not tell.
            return False
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        statistics = [group.column(leaves.index(name)).statistics for group in groups]
        return sum(found.null_count or 0 for found in statistics if found) == file.metadata.num_rows


def _chunks(paths: Iterable[Path], name: str) -> Iterator[Any]:
    for path in paths:
        with open_parquet(path) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, [name], use_threads=False)[name].chunks
