"""onnx-light bench"""

from __future__ import annotations

import argparse

from .._tools.inspect.bench import bench
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument("--against", metavar="NAME", help="also measure onnxruntime, reference or a library")
    parser.add_argument(
        "--seconds", type=options.non_negative, default=2.0, metavar="S", help="for each runtime; default: 2"
    )
    display.add_json_argument(parser)


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    feeds = options.given_feeds(session, arguments)
    with display.progress_bar("Measuring") as progress:
        result = bench(
            session,
            feeds,
            dims=dict(arguments.dim),
            against=arguments.against,
            seconds=arguments.seconds,
            progress=progress,
        )
    if arguments.json:
        display.print_json(result)
    else:
        display.show(result.blocks())
