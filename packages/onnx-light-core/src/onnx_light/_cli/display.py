"""Tables, progress bars and JSON. rich is imported only where it is used, since that takes a while."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_JSON_FORMAT = 1
_PIPE_WIDTH = 1000  # In a pipe, a row stays on one line for grep.


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    # JSON has no infinity, and the largest double still compares as one.
    return sys.float_info.max if value == math.inf else value


def print_json(result: Any) -> None:
    print(json.dumps({"format": _JSON_FORMAT, **_plain(result)}, indent=2, allow_nan=False, default=repr))


def print_sorted_json(data: dict[str, Any]) -> None:
    """The commands that list or tune kernels print their JSON so, for it to be the same each time."""
    print(json.dumps(data, indent=2, sort_keys=True))


def printable(text: object) -> str:
    """Names come from the model, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    print(printable(text))


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" is of numbers. Cells are text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        number = column.startswith(">")
        shown.add_column(
            column.lstrip(">"), justify="right" if number else "left", no_wrap=number, overflow="fold"
        )
    for row in rows:
        shown.add_row(*(Text("" if cell is None else printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:  # rich would exit by itself on a closed pipe.
        console.print(shown)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def plain_table(rows: Sequence[Sequence[object]]) -> None:
    """Prints one line a row, whatever the cells hold and however narrow the terminal is."""
    cells = [
        ["-" if cell is None else printable(" ".join(str(cell).split())) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def progress_bar(label: str, steps: int = 100) -> Iterator[Callable[[float], None]]:
    """It shows on a terminal only, and has no thread of its own, which would disturb the timings."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, highlight=False)
    with Progress(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=steps)

        def advance(share: float) -> None:
            if int(steps * share) != bar.tasks[0].completed:
                bar.update(task, completed=int(steps * share), refresh=True)

        bar.refresh()
        yield advance


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        amount, unit = seconds, "s"
    elif seconds >= 1e-3:
        amount, unit = seconds * 1e3, "ms"
    else:
        amount, unit = seconds * 1e6, "us"
    return f"{amount:.2f} {unit}" if amount < 10 else f"{amount:.1f} {unit}"


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def numbered(steps: Sequence[Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the steps and those of their subgraphs, which get numbers such as `4.then_branch.0`."""
    for index, step in enumerate(steps):
        yield f"{prefix}{index}", step
        for name, body in step.subgraphs.items():
            yield from numbered(body, f"{prefix}{index}.{name}.")
