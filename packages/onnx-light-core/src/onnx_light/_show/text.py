"""Blocks as text that fits the terminal."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from .blocks import Block, Column, Name, Table
from .words import printable

_UNLIMITED = 100_000
_CUT = "..."
_GAP = "  "
_NARROWEST = 14  # No column is squeezed below this.
# A name is best cut where its parts meet, next between its words, and else anywhere.
_PLACES_TO_CUT = [r"[/.:]", r"[_ ]", r"."]


def wrapped(line: str, width: int, hanging: int = 0) -> str:
    """Breaks a line between words. Its further lines have its own indent, and `hanging` more."""
    line = printable(line)
    indent = " " * (len(line) - len(line.lstrip()) + hanging)
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _length(text: str) -> int:
    """A Chinese character takes two places."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # It takes a while to import.

    return cell_len(text)


def ending(name: str, width: int) -> str:
    """Returns as much of the name's end as fits, since that is where names differ."""
    if _length(name) <= width:
        return name
    for places in _PLACES_TO_CUT:
        for place in re.finditer(places, name[-width:]):
            cut = _CUT + name[-width:][place.start() :].lstrip(". ")
            if _length(cut) <= width:
                return cut
    return _CUT


class _TextColumn:
    def __init__(self, column: Column, cells: Sequence[object]) -> None:
        self.column, self._cells = column, [column.heading, *cells]
        self.is_essential = any(isinstance(cell, Name) and cell.is_essential for cell in cells)
        self.may_shrink = not column.is_number or all(isinstance(cell, Name) for cell in cells)
        self.measure(is_short=False)

    def measure(self, *, is_short: bool) -> None:
        shown = (
            cell.short or cell.full if is_short and isinstance(cell, Name) else cell for cell in self._cells
        )
        self._texts = list(map(printable, shown))
        self.width = max(map(_length, self._texts))

    def padded(self, text: str) -> str:
        spaces = " " * (self.width - _length(text))
        return spaces + text if self.column.is_number else text + spaces

    def lines(self) -> Iterator[list[str]]:
        """Yields the lines of each cell, from the heading on."""
        for cell, text in zip(self._cells, self._texts, strict=True):
            if isinstance(cell, Name) or _length(text) <= self.width:
                yield [ending(text, self.width)]
            else:
                yield wrapped(text, self.width).splitlines()


def _fit(columns: list[_TextColumn], width: int) -> None:
    """Takes the short forms, leaves optional columns out, and squeezes the widest, as far as it has to."""

    def excess() -> int:
        return sum(column.width + len(_GAP) for column in columns) - len(_GAP) - width

    if excess() > 0:
        for column in columns:
            column.measure(is_short=True)
    for column in [column for column in columns if column.column.is_optional]:
        if excess() > 0:
            columns.remove(column)
    for _ in range(excess()):
        squeezable = [column for column in columns if column.width > _NARROWEST and column.may_shrink]
        if not squeezable:
            return
        max(squeezable, key=lambda column: (not column.is_essential, column.width)).width -= 1


def _table(table: Table, width: int) -> Iterator[str]:
    columns = [_TextColumn(column, [row[i] for row in table.rows]) for i, column in enumerate(table.columns)]
    _fit(columns, width)
    if table.title:
        yield wrapped(table.title, width)
    for index, cells in enumerate(zip(*(column.lines() for column in columns), strict=True)):
        for texts in itertools.zip_longest(*cells, fillvalue=""):
            yield _GAP.join(map(_TextColumn.padded, columns, texts)).rstrip()
        if index == 0:
            yield _GAP.join("-" * column.width for column in columns)


def as_text(blocks: Iterable[Block]) -> str:
    """In a pipe a row is never broken, so that grep finds all of it, unless COLUMNS asks for that."""
    has_width = sys.stdout.isatty() or os.environ.get("COLUMNS")
    width = shutil.get_terminal_size().columns if has_width else _UNLIMITED
    parts = (
        wrapped(block, width) if isinstance(block, str) else "\n".join(_table(block, width))
        for block in blocks
    )
    return "\n\n".join(parts)
