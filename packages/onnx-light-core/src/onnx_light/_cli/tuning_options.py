"""What `kernel` and `tune` have in common: some arguments, and the progress display."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from .._choose.tuning_path import VARIABLE
from .._tools.tune.progress import TuningProgress
from . import display

_BAR_STEPS = 10  # They are few, since drawing takes time from the budget.
_MOST_BUDGET_DIGITS = 12


def budget(text: str) -> int:
    if not text.isdecimal() or len(text) > _MOST_BUDGET_DIGITS:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    display.add_json_argument(parser)
    parser.add_argument("--verbose", action="store_true", help="report each measurement on stderr")
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="FILE",
        help=f"the tuning cache; default: ${VARIABLE}, or a file in the user's cache folder",
    )


@contextlib.contextmanager
def tuning_progress(title: str, verbose: bool) -> Iterator[TuningProgress]:
    def note(line: str) -> None:
        if verbose:
            print(line, file=sys.stderr, flush=True)

    note(f"calibrating {title}")
    with display.progress_bar(title, _BAR_STEPS) as advance:
        yield TuningProgress(advance, note)
