"""onnx-light profile"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._base.saving import check_target
from .._tools.inspect.profile import profile
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument("--runs", type=options.positive, default=20, metavar="N", help="default: 20")
    parser.add_argument(
        "--top", type=options.positive, metavar="N", help="list the N slowest steps instead of all in order"
    )
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace that Perfetto opens")
    display.add_json_argument(parser)


def main(arguments: argparse.Namespace) -> None:
    if arguments.trace:
        check_target(arguments.trace, options.input_files(arguments), streams=True)
    session = options.open_session(arguments)
    feeds = options.given_feeds(session, arguments)
    with display.progress_bar("Profiling") as progress:
        result = profile(
            session,
            feeds,
            dims=dict(arguments.dim),
            runs=arguments.runs,
            trace=arguments.trace,
            progress=progress,
        )
    if arguments.json:
        display.print_json(result)
    else:
        display.show(result.blocks(arguments.top))
