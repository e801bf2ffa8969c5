"""onnx-light profile"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._base.saving import check_target
from .._tools.inspect.profile import OperatorTime, Profile, StepTime, profile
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


def _figures(item: StepTime | OperatorTime) -> tuple[str, str, str]:
    rate = ""
    if item.gflops_per_second is not None:
        rate = f"{item.gflops_per_second:.1f} GFLOP/s"
    elif item.gigabytes_per_second is not None:
        rate = f"{item.gigabytes_per_second:.1f} GB/s"
    return display.duration(item.seconds), f"{item.share:.1%}", rate


def _show(result: Profile, top: int | None) -> None:
    steps = list(display.numbered(result.steps))
    if top:
        steps = sorted(steps, key=lambda entry: -entry[1].seconds)[:top]
    figures = [">Time", ">Share", ">Rate"]
    display.table(
        "Steps",
        [">#", "Nodes", "Kernel", *figures],
        ((number, display.some(s.nodes, 1) or s.name, s.kernel, *_figures(s)) for number, s in steps),
    )
    display.table(
        "Operators",
        ["Kernel", ">Steps", *figures],
        ((operator.kernel, operator.steps, *_figures(operator)) for operator in result.operators),
    )
    display.say(
        f"The steps add up to {display.duration(result.seconds)}; an unprofiled run takes "
        f"{display.duration(result.unprofiled_seconds)}. "
        f"Medians of {display.count(result.runs, 'run')} on {display.count(result.threads, 'thread')}."
    )


def main(arguments: argparse.Namespace) -> None:
    if arguments.trace:
        check_target(arguments.trace, options.input_files(arguments), streams=True)
    session = options.open_session(arguments)
    feeds = options.feeds_for(session, arguments)
    with display.progress_bar("Profiling") as progress:
        result = profile(session, feeds, runs=arguments.runs, trace=arguments.trace, progress=progress)
    if arguments.json:
        display.print_json(result)
    else:
        _show(result, arguments.top)
