"""onnx-light optimize"""

from __future__ import annotations

import argparse

from .._tools.optimize import optimize
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    parser.add_argument("--output", required=True, metavar="FILE", help="the .onnx file to write")
    parser.add_argument(
        "--dim",
        type=options.named_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="fix the size of a named input dimension; repeatable",
    )
    display.add_json_argument(parser)


def main(arguments: argparse.Namespace) -> None:
    result = optimize(arguments.model, arguments.output, dims=dict(arguments.dim))
    if arguments.json:
        display.print_json(result)
    else:
        display.show(result.blocks())
