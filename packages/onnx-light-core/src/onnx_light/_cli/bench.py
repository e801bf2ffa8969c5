"""onnx-light bench"""

from __future__ import annotations

import argparse

from .._tools.inspect.bench import Benchmark, Measurement, bench
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument("--against", metavar="NAME", help="also measure onnxruntime, reference or a library")
    parser.add_argument(
        "--seconds", type=options.non_negative, default=2.0, metavar="S", help="for each runtime; default: 2"
    )
    display.add_json_argument(parser)


def _column(measured: Measurement) -> list[object]:
    return [
        *map(display.duration, (measured.minimum, measured.p50, measured.p90, measured.p99)),
        f"{measured.runs_per_second:,.1f}",
        measured.runs,
        display.duration(measured.load_seconds),
        measured.peak_bytes and f"{measured.peak_bytes / 2**20:,.0f} MiB",
    ]


def _show(result: Benchmark) -> None:
    columns = [_column(measurement) for measurement in result.measurements]
    labels = ["Fastest", "p50", "p90", "p99", "Runs a second", "Runs", "Import and load", "Peak memory"]
    display.table(
        f"On {display.count(result.threads, 'thread')}",
        ["", *(f">{m.runtime}" for m in result.measurements)],
        zip(labels, *columns, strict=True),
    )
    if result.speedup is not None:
        display.say(
            f"onnx-light runs at {result.speedup:.2f}x the speed of {result.measurements[1].runtime}. "
            f"The outputs differ by at most {result.error:.1e} of the size of a row."
        )


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    feeds = options.feeds_for(session, arguments)
    with display.progress_bar("Measuring") as progress:
        result = bench(
            session, feeds, against=arguments.against, seconds=arguments.seconds, progress=progress
        )
    if arguments.json:
        display.print_json(result)
    else:
        _show(result)
