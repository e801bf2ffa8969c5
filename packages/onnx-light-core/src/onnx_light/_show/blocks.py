"""What a result is made of. All its text is plain text, and never markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Name:
    """A cell that is never wrapped. A narrow table shows `short`, and cuts its start off if need be."""

    full: str
    short: str = ""
    is_essential: bool = False
    """Whether the other columns should give way first."""

    def __str__(self) -> str:
        return self.full


@dataclass(frozen=True)
class Share:
    """A cell with a part of a whole, from 0 to 1. HTML draws it as a bar."""

    part: float

    def __str__(self) -> str:
        return f"{self.part:.1%}"


@dataclass(frozen=True)
class Column:
    heading: str
    is_number: bool = False
    is_optional: bool = False
    """Whether a narrow table leaves it out."""


def number(heading: str) -> Column:
    return Column(heading, is_number=True)


class Table:
    """A column may be given as its heading. A cell is anything with a `str`, or None for no value."""

    def __init__(self, title: str, columns: Iterable[Column | str], rows: Iterable[Sequence[object]]) -> None:
        self.title = title
        self.columns = [Column(column) if isinstance(column, str) else column for column in columns]
        self.rows = [["-" if cell is None else cell for cell in row] for row in rows]


Block: TypeAlias = "str | Table"
"""A string is a paragraph."""


class Shown:
    """A result that prints as its blocks, and that a notebook shows as HTML."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        from .text import as_text

        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        from .html import as_html

        return as_html(self.blocks())

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        """Without this, IPython would print a result that is a list or a dict as one."""
        printer.text(repr(self))
