"""onnx-light explain"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence

from .._plan.plan import Step
from .._tools.inspect.explain import Explanation, explain
from . import display, options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    display.add_json_argument(parser)


def _show_steps(steps: Sequence[tuple[str, Step]]) -> None:
    display.table(
        "Steps",
        ["#", "Kernel", "Runs in", "Nodes"],
        (
            (number, step.kernel, "C++" if step.native else "Python", display.some(step.nodes))
            for number, step in steps
        ),
    )
    # Every reason opens with the kernel's place in the order; what follows is worth reading.
    notes: dict[str, list[str]] = {}
    for number, step in steps:
        if note := step.reason.partition("; ")[2]:
            notes.setdefault(note, []).append(number)
    if notes:
        rows = ((display.some(numbers, 8), note) for note, numbers in notes.items())
        display.table("Why not another kernel", ["Steps", "Reason"], rows)
    fused = [step for _, step in steps if len(step.nodes) > 1]
    libraries = Counter(step.library for _, step in steps).most_common()
    display.say(
        f"{display.count(len(steps), 'step')}, {sum(not step.native for _, step in steps)} in Python. "
        f"Fused: {display.count(sum(len(step.nodes) for step in fused), 'node')} into {len(fused)}. "
        f"By library: {', '.join(f'{name} {number}' for name, number in libraries) or 'none'}."
    )


def _show_libraries(result: Explanation) -> None:
    if result.rewrites:
        rows = (
            (
                f"{item.library}:{item.name}",
                item.fired,
                "; ".join(f"{n}x: {why}" for why, n in item.refused.items()),
            )
            for item in result.rewrites
        )
        display.table("Rewrites", ["Rewrite", ">Fired", "Refused"], rows)
    if result.declined:
        declined = (
            (item.kernel, display.some(item.nodes), "; ".join(item.reasons)) for item in result.declined
        )
        display.table("Declined", ["Kernel", "Nodes", "Reason"], declined)


def _show(result: Explanation) -> None:
    for title, values in ("Inputs", result.inputs), ("Outputs", result.outputs):
        rows = (
            (v.name, v.type, f"[{', '.join('?' if d is None else str(d) for d in v.shape)}]") for v in values
        )
        display.table(title, ["Name", "Type", "Shape"], rows)
    if not result.unsupported:
        _show_libraries(result)
        _show_steps(list(display.numbered(result.steps)))
        if result.plan_cache:
            display.say(f"Plan cache: {result.plan_cache}.")
        return
    display.table(
        "Unsupported operators",
        ["Operator", ">Opset", "Nodes", "Reason"],
        (
            (f"{item.domain or 'ai.onnx'}:{item.op_type}", item.opset, display.some(item.nodes), item.reason)
            for item in result.unsupported
        ),
    )
    display.say(
        f"The model cannot run: it has {display.count(len(result.unsupported), 'unsupported operator')}."
    )


def main(arguments: argparse.Namespace) -> int:
    result = explain(arguments.model, **options.session_options(arguments))
    if arguments.json:
        display.print_json(result)
    else:
        _show(result)
    return 1 if result.unsupported else 0
