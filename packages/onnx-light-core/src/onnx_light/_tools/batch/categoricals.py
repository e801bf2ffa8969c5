"""Keeps columns of Arrow dictionaries small and readable as they pass from file to file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_SMALL_DICTIONARY_BYTES = 16 << 10


def has_dictionary(kind: Any) -> bool:
    """Whether the Arrow type is a dictionary, which pandas calls a categorical, or holds one."""
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(has_dictionary, children))


def _replace_dictionaries(kind: Any, replacement: Callable[[Any], Any]) -> Any:
    """Returns the Arrow type with each dictionary type in it replaced."""
    if pa.types.is_dictionary(kind):
        return replacement(kind)
    if not has_dictionary(kind):
        return kind
    fields = [kind.field(index) for index in range(kind.num_fields)]
    fields = [field.with_type(_replace_dictionaries(field.type, replacement)) for field in fields]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(kind, "list_size", -1))


def _categories(values: Any) -> Iterator[Any]:
    if pa.types.is_dictionary(values.type):
        yield from values.dictionary.to_pylist()
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _categories(child)
    elif has_dictionary(values.type):
        yield from _categories(values.values)
    # A file may hold as plain text what the others hold as categories.
    elif not values.type.num_fields:
        yield from values.unique().drop_null().to_pylist()


def with_room(field: Any, chunks: Iterable[Any]) -> Any:
    """Widens the field's 8-bit or 16-bit codes if they cannot number the categories of all its chunks.

    pandas picks the narrowest codes for each file, and readers fail where they join too many categories.
    """
    widened = _replace_dictionaries(field.type, _with_32_bit_codes)
    if widened == field.type:
        return field
    bits = field.type.index_type.bit_width if pa.types.is_dictionary(field.type) else 8
    seen: set[Any] = set()
    for chunk in chunks:
        seen.update(_categories(chunk))
        if len(seen) >= 2 ** (bits - 1):
            return field.with_type(widened)
    return field


def _with_32_bit_codes(kind: Any) -> Any:
    if kind.index_type.bit_width >= 32:
        return kind
    return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)


def without_unused_categories(values: Any) -> Any:
    """Every row group that is written holds the dictionaries of its batches, so these must be small.

    The first batch of each row group that is read does not come here. It carries all the categories in
    their order, and readers join those of the later batches to them.
    """
    if not pa.types.is_dictionary(values.type):
        decoded = _replace_dictionaries(values.type, lambda kind: kind.value_type)
        return values.cast(decoded).cast(values.type)
    if values.dictionary.nbytes <= _SMALL_DICTIONARY_BYTES:
        return values
    used = values.indices.drop_null().unique().sort()
    indices = pc.index_in(values.indices, used).cast(values.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, values.dictionary.take(used), ordered=values.type.ordered)
