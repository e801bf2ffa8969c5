"""Blocks as HTML for a notebook. It sets no colour but a bar's, so it suits light and dark themes."""

from __future__ import annotations

import html
from collections.abc import Iterable

from .blocks import Block, Column, Name, Share, Table
from .words import printable

_CELL = "padding:2px 8px;vertical-align:top;text-align:"
_BAR_COLOUR = "#4c9be880"


def escaped(text: object) -> str:
    return html.escape(printable(text))


def _style(column: Column) -> str:
    return _CELL + ("right;white-space:nowrap" if column.is_number else "left")


def _cell(cell: object, column: Column) -> str:
    style = _style(column)
    if isinstance(cell, Share):
        end = f"{min(cell.part, 1):.1%}"
        style += f";min-width:8em;background:linear-gradient(to right,{_BAR_COLOUR} {end},transparent {end})"
    if isinstance(cell, Name):
        return f'<td style="{style}" title="{escaped(cell.full)}">{escaped(cell.short or cell.full)}</td>'
    return f'<td style="{style}">{escaped(cell)}</td>'


def _table(table: Table) -> str:
    headings = "".join(
        f'<th style="{_style(column)}">{escaped(column.heading)}</th>' for column in table.columns
    )
    rows = "\n".join(f"<tr>{''.join(map(_cell, row, table.columns))}</tr>" for row in table.rows)
    caption = (
        f'<caption style="text-align:left;caption-side:top;font-weight:bold">{escaped(table.title)}</caption>'
    )
    return (
        f'<table style="border-collapse:collapse;margin:1em 0">{caption}\n'
        f"<thead><tr>{headings}</tr></thead>\n<tbody>\n{rows}\n</tbody></table>"
    )


def as_html(blocks: Iterable[Block]) -> str:
    parts = [f"<p>{escaped(block)}</p>" if isinstance(block, str) else _table(block) for block in blocks]
    # Jupyter would read what stands between two dollar signs as a formula, but for these classes.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"
