"""onnx-light tune"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._tools.tune.whole_model import DEFAULT_MILLISECONDS, tune
from . import display, options
from .tuning_options import add_common_arguments, budget, tuning_progress


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    add_common_arguments(parser)
    parser.add_argument(
        "--maximum-duration-ms",
        type=budget,
        metavar="N",
        help=f"for the whole model; default: {DEFAULT_MILLISECONDS}",
    )


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    feeds = options.given_feeds(session, arguments)
    with tuning_progress(Path(arguments.model).name, arguments.verbose) as progress:
        milliseconds = arguments.maximum_duration_ms or DEFAULT_MILLISECONDS
        data = tune(
            session,
            feeds,
            dims=dict(arguments.dim),
            maximum_duration_ms=milliseconds,
            cache=arguments.cache,
            progress=progress,
        )
    if arguments.json:
        display.print_sorted_json(data)
    else:
        display.show(data.blocks())
