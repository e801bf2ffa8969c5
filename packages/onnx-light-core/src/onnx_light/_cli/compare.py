"""onnx-light compare"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._tools.inspect.compare import compare
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    parser.add_argument(
        "--against",
        default="reference",
        metavar="NAME",
        help="reference (the default), onnxruntime or a library",
    )
    parser.add_argument(
        "--tolerance",
        type=options.non_negative,
        metavar="SHARE",
        help="of a step's own error, relative to the size of each row; default: 1e-4, more for 16-bit types",
    )
    parser.add_argument(
        "--save", type=Path, metavar="DIR", help="save the first bad step as a model with its inputs"
    )
    parser.add_argument("--all", action="store_true", help="list every step, not only the worst")
    display.add_json_argument(parser)


def main(arguments: argparse.Namespace) -> int:
    session = options.open_session(arguments)
    feeds = options.given_feeds(session, arguments)
    settings = {"against": arguments.against, "tolerance": arguments.tolerance, "save": arguments.save}
    with display.progress_bar("Comparing") as progress:
        result = compare(session, feeds, dims=dict(arguments.dim), progress=progress, **settings)
    if arguments.json:
        display.print_json(result)
    else:
        display.show(result.blocks(everything=arguments.all))
        if arguments.save:
            display.say(
                f"Saved that step in {result.saved}." if result.saved else "There is no step to save."
            )
    return 0 if result.agrees else 1
