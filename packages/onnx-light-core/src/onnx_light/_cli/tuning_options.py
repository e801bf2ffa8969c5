"""What `kernel` and `tune` have in common: some arguments, and the progress display."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._choose import tuning_cache as cache
from .._tools.tune.progress import TuningProgress

if TYPE_CHECKING:
    import rich.progress

_REDRAW_STEP = 0.1  # Drawing takes time from the budget, so the bar moves in steps of this share of a part.
_MOST_BUDGET_DIGITS = 12


def budget(text: str) -> int:
    if not text.isdecimal() or len(text) > _MOST_BUDGET_DIGITS:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--verbose", action="store_true", help="report each measurement on stderr")
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="FILE",
        help=f"the tuning cache; default: ${cache.VARIABLE}, or a file in the user's cache folder",
    )


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, indent=2, sort_keys=True))


class Display(TuningProgress):
    """Shows work that comes in parts of equal size."""

    def __init__(self, bar: rich.progress.Progress | None, parts: int, verbose: bool) -> None:
        self._bar, self._verbose = bar, verbose
        self._task = bar.add_task("", total=parts) if bar else None
        self._part, self._shown = -1, 0.0

    def begin(self, title: str) -> None:
        self._part += 1
        self.note(f"calibrating {title}")
        self._show(self._part, description=title)

    def advance(self, fraction: float) -> None:
        if self._part + fraction > self._shown + _REDRAW_STEP:
            self._show(self._part + fraction)

    def note(self, text: str) -> None:
        if self._verbose:
            print(text, file=sys.stderr, flush=True)

    def _show(self, completed: float, description: str | None = None) -> None:
        self._shown = completed
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=completed, description=description, refresh=True)


@contextlib.contextmanager
def display(parts: int, verbose: bool) -> Iterator[Display]:
    """It shows a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield Display(None, parts, verbose)
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        console=console.Console(stderr=True, markup=False, highlight=False),
        auto_refresh=False,  # Its thread would disturb the timings.
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield Display(bar, parts, verbose)
