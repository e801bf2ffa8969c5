"""Prints results and progress bars. rich is imported only where it is used, since that takes a while."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from .._show.blocks import Block
from .._show.text import as_text, wrapped
from .._show.words import printable

_JSON_FORMAT = 1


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


def say(line: str, stream: TextIO | None = None, *, hanging: int = 0) -> None:
    """Prints one line, which only a terminal gets broken between words."""
    stream = stream or sys.stdout
    print(
        wrapped(line, shutil.get_terminal_size().columns, hanging) if stream.isatty() else printable(line),
        file=stream,
    )


def note(line: str) -> None:
    """Says something on stderr, where it does not mix with a result."""
    say(f"onnx-light: {line}", sys.stderr, hanging=2)


def show(blocks: Iterable[Block]) -> None:
    print(as_text(blocks))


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
