"""onnx-light optimize"""

from __future__ import annotations

import argparse
from collections.abc import Mapping

from .._tools.optimize import optimize
from . import display, options

_MOST_OPERATORS = 8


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


def _listed(counts: Mapping[str, int]) -> str:
    return display.some([f"{count} {operator}" for operator, count in counts.items()], _MOST_OPERATORS)


def main(arguments: argparse.Namespace) -> None:
    result = optimize(arguments.model, arguments.output, dims=dict(arguments.dim))
    if arguments.json:
        display.print_json(result)
        return
    if result.changes:
        rows = ((change.rewrite, _listed(change.removed), _listed(change.added)) for change in result.changes)
        display.table("Rewrites", ["Rewrite", "Removed", "Added"], rows)
    before = display.count(result.nodes_before, "node")
    display.say(f"{before} became {result.nodes_after}. Wrote {' and '.join(result.files)}.")
