"""The notes that pandas keeps in an Arrow schema: which columns are the index, and their pandas types.

The format is in the "Developer" page of pandas' documentation. A `RangeIndex` has no column there: it is
only a start, a stop and a step, which say nothing once rows move to other files.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

_UNNAMED_INDEX = "__index_level_0__"


def _notes(layout: Any) -> dict[str, Any]:
    try:
        return layout.pandas_metadata or {}
    except ValueError:  # It is no JSON, so pandas could not use it either.
        return {}


def _as_metadata(notes: dict[str, Any]) -> dict[str, str]:
    return {"pandas": json.dumps(notes)}


def _column_of(entry: dict[str, Any]) -> Any:
    return entry.get("field_name", entry["name"])


def index_columns(layout: Any) -> list[str]:
    return [level for level in _notes(layout).get("index_columns", ()) if isinstance(level, str)]


def _range_of(layout: Any) -> tuple[Any, range] | None:
    """Returns the name and the labels of the `RangeIndex`, if that is what the index is."""
    for level in _notes(layout).get("index_columns", ()):
        if isinstance(level, dict) and level.get("kind") == "range":
            return level["name"], range(level["start"], level["stop"], level["step"])
    return None


def _own_ranges(
    layouts: Sequence[Any], row_counts: Sequence[int], order: Sequence[int]
) -> list[tuple[Any, range] | None]:
    """Returns the `RangeIndex` of each file's own rows.

    When pyarrow cuts one table into files, each gets the range of the whole, which is shared out in `order`.
    """
    ranges = [_range_of(layout) for layout in layouts]
    whole = ranges[0]
    if whole and len(set(ranges)) == 1 and len(whole[1]) == sum(row_counts):
        name, labels = whole
        for file in order:
            ranges[file], labels = (name, labels[: row_counts[file]]), labels[row_counts[file] :]
        return ranges
    pairs = zip(ranges, row_counts, strict=True)
    return [found if found and len(found[1]) == rows else None for found, rows in pairs]


def _only_counts_rows(ranges: Sequence[tuple[Any, range] | None], row_counts: Sequence[int]) -> bool:
    """Whether the ranges have no names, and count from 0 either in each file or through all of them."""
    in_each, through_all, start = True, True, 0
    for found, rows in zip(ranges, row_counts, strict=True):
        if found:
            name, labels = found
            in_each &= name is None and labels == range(rows)
            through_all &= name is None and labels == range(start, start + rows)
        start += rows
    return in_each or through_all


def with_index_columns(
    layouts: Sequence[Any], row_counts: Sequence[int], order: Sequence[int]
) -> tuple[list[Any], list[dict[str, range]]]:
    """Gives each file's `RangeIndex` a column, unless it is the one that pandas makes by default.

    `order` lists the files as their rows are counted.

    It returns the files' Arrow schemas with those columns, and each file's labels by column.
    """
    ranges = _own_ranges(layouts, row_counts, order)
    is_default = _only_counts_rows([ranges[file] for file in order], [row_counts[file] for file in order])
    if is_default and not any(map(index_columns, layouts)):
        return list(layouts), [{} for _ in layouts]
    extended, indexes = [], []
    for layout, found in zip(layouts, ranges, strict=True):
        index = {}
        if found:
            name, labels = found
            column = name if isinstance(name, str) and name not in layout.names else _UNNAMED_INDEX
            entry = {"name": name, "field_name": column, "pandas_type": "int64", "numpy_type": "int64"}
            notes = _notes(layout)
            notes.update(index_columns=[column], columns=[*notes["columns"], {**entry, "metadata": None}])
            layout = layout.append(pa.field(column, pa.int64())).with_metadata(_as_metadata(notes))
            index[column] = labels
        extended.append(layout)
        indexes.append(index)
    return extended, indexes


def merged(layouts: Sequence[Any], columns: Any) -> dict[str, str]:
    """Returns the metadata of a dataset with these columns, from that of its files."""
    first: dict[str, Any] = {}
    index: dict[str, None] = {}
    entries: dict[str, dict[str, Any]] = {}
    fitting: dict[str, dict[str, Any]] = {}
    for layout in layouts:
        notes = _notes(layout)
        first = first or notes
        index.update(dict.fromkeys(index_columns(layout)))
        types = {field.name: field.type for field in layout}
        for entry in notes.get("columns", ()):
            name = _column_of(entry)
            entries.setdefault(name, entry)
            # An entry from a file where the column has another type would make pandas convert it.
            if name in types and types[name] == columns.field(name).type:
                fitting.setdefault(name, entry)
    if not first:
        return {}
    levels = [name for name in index if name in columns.names]
    for name in levels:  # Each level needs an entry, which holds its name.
        untyped = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
        fitting.setdefault(name, {"name": name, **entries.get(name, {}), **untyped})
    return _as_metadata({**first, "index_columns": levels, "columns": list(fitting.values())})


def for_carried(layout: Any, carried: Collection[str]) -> dict[str, str] | None:
    """Returns the metadata of a table that has these of the schema's columns, and new ones beside them."""
    notes = _notes(layout)
    if not notes:
        return None
    notes["columns"] = [entry for entry in notes.get("columns", ()) if _column_of(entry) in carried]
    # If the columns' labels were numbers or tuples, pandas would try to read the outputs' names as such.
    levels = notes.get("column_indexes", ())
    if len(levels) != 1 or levels[0].get("numpy_type") not in ("object", "str", "string"):
        notes["column_indexes"] = []
    return _as_metadata(notes)
