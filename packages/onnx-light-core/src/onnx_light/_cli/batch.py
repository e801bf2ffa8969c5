"""onnx-light batch"""

from __future__ import annotations

import argparse
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .._show.words import count, duration
from . import display, options


def _columns(text: str) -> tuple[str, list[str]]:
    name, _, columns = text.partition("=")
    if not name or not all(columns.split(",")):
        raise argparse.ArgumentTypeError(f"expected INPUT=COLUMN[,COLUMN...], got {text!r}")
    return name, columns.split(",")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    group = parser.add_argument_group("data")
    group.add_argument("--data", required=True, metavar="PATH", help="a Parquet file, or a folder of them")
    group.add_argument("--output", required=True, metavar="DIR", help="a new or empty folder")
    group.add_argument("--overwrite", action="store_true", help="replace an earlier result in that folder")
    group.add_argument(
        "--column",
        type=_columns,
        action="append",
        default=[],
        metavar="INPUT=COLUMN[,COLUMN...]",
        help="the columns that feed an input; default: the one of its name; repeatable",
    )
    group.add_argument(
        "--select", action="append", metavar="OUTPUT", help="keep only these outputs; repeatable"
    )
    group.add_argument("--prefix", default="", metavar="TEXT", help="for the names of the outputs' columns")
    group.add_argument("--keep-inputs", action="store_true", help="carry the inputs' columns through too")
    group.add_argument("--batch-size", type=options.positive, default=256, metavar="N", help="default: 256")
    group = parser.add_argument_group(
        "Ray", "Each worker has one session and takes --threads CPUs, by default 1."
    )
    group.add_argument(
        "--ray",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="use that cluster, or start one on this machine",
    )
    group.add_argument("--workers", type=options.positive, metavar="N", help="default: as many as fit")


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Lets a job that a scheduler stops remove its unfinished files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: argparse.Namespace) -> None:
    from ..batch import score

    start = time.perf_counter()
    with _exiting_on_sigterm(), display.progress_bar("Scoring") as progress:
        rows = score(
            arguments.model,
            arguments.data,
            arguments.output,
            batch_size=arguments.batch_size,
            overwrite=arguments.overwrite,
            ray=arguments.ray,
            workers=arguments.workers,
            progress=progress,
            columns=dict(arguments.column),
            outputs=arguments.select,
            prefix=arguments.prefix,
            keep_inputs=arguments.keep_inputs,
            **options.session_options(arguments),
        )
    spent = duration(time.perf_counter() - start)
    display.say(f"Scored {count(rows, 'row')} into {arguments.output} in {spent}.")
