"""onnx-light explain"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._base.saving import check_target, writing
from .._tools.inspect.explain import explain
from . import display, options


def _svg_file(text: str) -> Path:
    if not text.lower().endswith(".svg"):
        raise argparse.ArgumentTypeError(f"expected a name that ends in .svg, got {text!r}")
    return Path(text)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    parser.add_argument("--all", action="store_true", help="list every step, also those that repeat")
    parser.add_argument(
        "--graph", type=_svg_file, metavar="FILE.svg", help="draw the plan, coloured by library"
    )
    display.add_json_argument(parser)


def main(arguments: argparse.Namespace) -> int:
    if arguments.graph:
        check_target(arguments.graph, [Path(arguments.model)])
    result = explain(arguments.model, **options.session_options(arguments))
    if arguments.json:
        display.print_json(result)
    else:
        display.show(result.blocks(everything=arguments.all))
    if result.unsupported:
        return 1
    if arguments.graph:
        with writing(arguments.graph) as file:
            file.write(result.graph().encode())
    return 0
