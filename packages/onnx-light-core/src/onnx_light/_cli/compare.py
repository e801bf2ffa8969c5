"""onnx-light compare"""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path

from .._tools.inspect.compare import Comparison, StepCheck, compare
from . import display, options

_SHOWN_STEPS = 10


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


def _error(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.1e}" if value else "0"


def _row(number: str, step: StepCheck) -> tuple[object, ...]:
    status: str = step.status
    if step.makes_nan:
        status += ", makes NaN"
    if step.note:
        status += f": {step.note}"
    name = display.some(step.nodes, 1) or step.name
    return number, name, step.kernel, _error(step.own_error), _error(step.inherited_error), status


def _worst(steps: dict[str, StepCheck]) -> list[str]:
    """Returns the numbers of the steps to show, in running order."""
    bad = [number for number, step in steps.items() if step.status == "differs" or step.makes_nan]
    unchecked = [number for number, step in steps.items() if step.status == "unchecked"]
    errors = {number: step.own_error for number, step in steps.items() if step.own_error}
    largest = sorted(errors, key=lambda number: -errors[number])
    chosen = bad[:_SHOWN_STEPS] or [*unchecked[: _SHOWN_STEPS // 2], *largest][:_SHOWN_STEPS]
    return [number for number in steps if number in chosen]


def _conclusion(result: Comparison) -> str:
    first = result.first
    if first is None:
        wrong = [output.name for output in result.outputs if output.agrees is False]
        if wrong:
            return f"No step disagrees with {result.against}, but these outputs do: {display.some(wrong)}."
        return f"No step that was checked disagrees with {result.against}, and none makes NaN."
    number = next(number for number, step in display.numbered(result.steps) if step == first)
    where = f"step {number}, {display.some(first.nodes, 12) or first.name} ({first.kernel})"
    if first.status != "differs":
        too = f" On the same inputs {result.against} agrees." if first.own_error is not None else ""
        return f"The first to make NaN is {where}.{too}"
    return (
        f"The first to disagree with {result.against} is {where}. "
        f"Own error: {_error(first.own_error)}; inherited: {_error(first.inherited_error) or 'unknown'}."
    )


def _show(result: Comparison, everything: bool) -> None:
    steps = dict(display.numbered(result.steps))
    if shown := list(steps) if everything else _worst(steps):
        columns = [">#", "Nodes", "Kernel", ">Own error", ">Inherited", "Result"]
        display.table("Steps" if everything else "Worst steps", columns, (_row(n, steps[n]) for n in shown))
    if result.outputs:
        rows = ((output.name, _error(output.total_error) or "unchecked") for output in result.outputs)
        display.table("Outputs", ["Name", ">Total error"], rows)
    tally = Counter(step.status for step in steps.values())
    display.say(f"Steps: {tally['agrees']} agree, {tally['differs']} differ, {tally['unchecked']} unchecked.")
    display.say(_conclusion(result))
    if result.failure:
        display.say(f"The run then failed: {result.failure}")


def main(arguments: argparse.Namespace) -> int:
    session = options.open_session(arguments)
    feeds = options.feeds_for(session, arguments)
    settings = {"against": arguments.against, "tolerance": arguments.tolerance, "save": arguments.save}
    with display.progress_bar("Comparing") as progress:
        result = compare(session, feeds, progress=progress, **settings)
    if arguments.json:
        display.print_json(result)
    else:
        _show(result, arguments.all)
        if arguments.save:
            display.say(
                f"Saved that step in {result.saved}." if result.saved else "There is no step to save."
            )
    return 0 if result.agrees else 1
