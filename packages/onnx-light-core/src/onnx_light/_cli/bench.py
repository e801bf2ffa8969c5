"""onnx-light bench"""

from __future__ import annotations

import argparse

from .._tools.inspect.bench import Benchmark, bench
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument("--against", metavar="NAME", help="also measure onnxruntime, reference or a library")
    parser.add_argument(
        "--seconds", type=options.non_negative, default=2.0, metavar="S", help="for each runtime; default: 2"
    )
    display.add_json_argument(parser)


def _show(result: Benchmark) -> None:
    columns = [
        (
            *(display.duration(seconds) for seconds in (m.minimum, m.p50, m.p90, m.p99)),
            f"{m.runs_per_second:,.1f}",
            m.runs,
            display.duration(m.load_seconds),
            m.peak_bytes and f"{m.peak_bytes / 2**20:,.0f} MiB",
        )
        for m in result.measurements
    ]
    labels = ["Fastest", "p50", "p90", "p99", "Runs a second", "Runs", "Import and load", "Peak memory"]
    display.table(
        f"On {display.count(result.threads, 'thread')}",
        ["", *(f">{m.runtime}" for m in result.measurements)],
        zip(labels, *columns, strict=True),
    )
    if result.speedup is not None:
        display.say(
            f"onnx-light runs at {result.speedup:.2f}x the speed of {result.measurements[1].runtime}. "
            f"The outputs differ by {result.error:.1e} of their largest value."
        )


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    feeds = options.feeds_for(session, arguments)
    with display.progress_bar("Measuring") as progress:
        result = bench(
            session, feeds, against=arguments.against, seconds=arguments.seconds, progress=progress
        )
    (display.print_json if arguments.json else _show)(result)
