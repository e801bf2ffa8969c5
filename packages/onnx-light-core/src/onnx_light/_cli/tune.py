"""onnx-light tune"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._tools.tune import report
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


def _print(data: report.Data) -> None:
    for entry in data["schemas"]:
        before, after = entry["before"], entry["after"]
        changes = [
            f"{name} {value} -> {after[name]}" for name, value in before.items() if value != after[name]
        ]
        print(f"{entry['share']:6.1%}  {entry['name']}: {', '.join(changes) or 'kept'}")
    untried = f"; {data['untried']} more need a higher --maximum-duration-ms" if data["untried"] else ""
    print(f"trials: {data['trials']}{untried}")
    print(f"before: {data['before_seconds'] * 1e3:.4f} ms")
    print(f"after:  {data['after_seconds'] * 1e3:.4f} ms ({data['speedup']:.2f}x): {data['verdict']}")
    print("cache {status}: {path}".format(**data["cache_update"]))


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    feeds = options.feeds_for(session, arguments)
    with tuning_progress(Path(arguments.model).name, arguments.verbose) as progress:
        milliseconds = arguments.maximum_duration_ms or DEFAULT_MILLISECONDS
        data = tune(
            session, feeds, maximum_duration_ms=milliseconds, cache=arguments.cache, progress=progress
        )
    if arguments.json:
        display.print_sorted_json(data)
    else:
        _print(data)
