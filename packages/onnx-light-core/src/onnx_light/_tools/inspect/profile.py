"""Where the time of a run goes."""

from __future__ import annotations

import json
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..._base.saving import check_target, writing
from ..._plan.builder import Variant
from ..._plan.listing import kernel_cell, nodes_cell, numbered, place_cell
from ..._plan.plan import Plan, Step
from ..._plan.trace import event, step_name
from ..._session.settings import positive_integer
from ..._show.blocks import Block, Name, Share, Shown, Table, number
from ..._show.words import count, duration
from .. import timer
from ..common import Model, Progress, feeds_of, session_of
from ..inputs import GeneratedInput, about_generated, blaming
from .work import Work, measure_work

_WARM_UP_RUNS = 2
_MOST_TRACED_RUNS = 20


@dataclass(frozen=True)
class StepTime:
    index: int
    name: str
    op_type: str
    kernel: str
    nodes: tuple[str, ...]
    seconds: float
    """The median over the runs."""
    share: float
    flops: int | None
    """Two for each multiply-add of the products and convolutions that it stands for."""
    bytes: int | None
    """The size of its operands and results. It is None for a view, or for a step with subgraphs."""
    gflops_per_second: float | None
    gigabytes_per_second: float | None
    subgraphs: Mapping[str, tuple[StepTime, ...]] = field(default_factory=dict)
    """The steps of its bodies, by attribute, each with the sum over its trips. `seconds` includes them."""


@dataclass(frozen=True)
class OperatorTime:
    op_type: str
    kernel: str
    steps: int
    seconds: float
    share: float
    gflops_per_second: float | None
    gigabytes_per_second: float | None


@dataclass(frozen=True, repr=False)
class Profile(Shown):
    """Where the time of a run goes. All times are in seconds."""

    threads: int
    runs: int
    seconds: float
    """The sum of the steps."""
    unprofiled_seconds: float
    """The median of as many plain runs, made in turn with the profiled ones."""
    steps: tuple[StepTime, ...]
    """In running order."""
    operators: tuple[OperatorTime, ...]
    """One for each kernel name, the slowest first. It counts the steps of bodies, and each second once."""
    generated: tuple[GeneratedInput, ...] = ()
    """The inputs that were not given."""

    def blocks(self, top: int | None = None) -> Iterator[Block]:
        """With `top`, it lists only so many steps, the slowest first."""
        yield (
            f"The steps add up to {duration(self.seconds)}; an unprofiled run takes "
            f"{duration(self.unprofiled_seconds)}. "
            f"Medians of {count(self.runs, 'run')} on {count(self.threads, 'thread')}."
        )
        if self.generated:
            yield about_generated(self.generated)
        figures = [number("Time"), number("Share")]
        yield Table(
            "Operators",
            ["Kernel", number("Steps"), *figures, number("Rate")],
            ((kernel_cell(each.kernel), each.steps, *_figures(each)) for each in self.operators),
        )
        steps = list(numbered(self.steps))
        if top:
            steps = sorted(steps, key=lambda entry: -entry[1].seconds)[:top]
        yield Table(
            "Steps",
            [number("#"), "Nodes", "Kernel", *figures, number("Rate")],
            (
                (
                    place_cell(place),
                    nodes_cell(step.nodes, step.name),
                    Name(step.kernel, step.op_type),
                    *_figures(step),
                )
                for place, step in steps
            ),
        )


def _figures(item: StepTime | OperatorTime) -> tuple[str, Share, str | None]:
    rate = None
    if item.gflops_per_second is not None:
        rate = f"{item.gflops_per_second:.1f} GFLOP/s"
    elif item.gigabytes_per_second is not None:
        rate = f"{item.gigabytes_per_second:.1f} GB/s"
    return duration(item.seconds), Share(item.share), rate


def _rate(parts: Sequence[tuple[int | None, float]]) -> float | None:
    """Returns billions a second, over those pairs of an amount and its seconds whose amount is known."""
    seconds = sum(spent for amount, spent in parts if amount)
    return sum(amount or 0 for amount, _ in parts) / seconds / 1e9 if seconds else None


def _step_time(index: int, step: Step, work: Work, seconds: float, total: float) -> StepTime:
    return StepTime(
        index,
        step_name(step),
        step.op_type,
        step.kernel,
        step.nodes,
        seconds,
        seconds / total if total else 0.0,
        work.flops,
        work.bytes,
        _rate([(work.flops, seconds)]),
        _rate([(work.bytes, seconds)]),
    )


def _plan_times(
    plan: Plan, work: Mapping[int, list[Work]], medians: Mapping[int, list[float]], total: float
) -> tuple[StepTime, ...]:
    """Both mappings go by `Plan.native.id`. A body that never ran has no steps in the result."""
    if plan.native.id not in medians:
        return ()
    found = []
    for index, parts in enumerate(
        zip(plan.steps, work[plan.native.id], medians[plan.native.id], strict=True)
    ):
        attributes = plan.nodes[index].attributes
        bodies = {name: _plan_times(attributes[name], work, medians, total) for name in parts[0].subgraphs}
        found.append(replace(_step_time(index, *parts, total), subgraphs=bodies))
    return tuple(found)


def _without_bodies(steps: Sequence[StepTime]) -> Iterator[StepTime]:
    """Yields the steps at every depth, each with the time that is not spent in its bodies."""
    for step in steps:
        inner = [each for body in step.subgraphs.values() for each in body]
        seconds = max(0, step.seconds - sum(each.seconds for each in inner))
        yield replace(step, seconds=seconds, share=max(0, step.share - sum(each.share for each in inner)))
        yield from _without_bodies(inner)


def _by_operator(steps: Sequence[StepTime]) -> tuple[OperatorTime, ...]:
    groups: dict[str, list[StepTime]] = {}
    for step in _without_bodies(steps):
        groups.setdefault(step.kernel, []).append(step)
    operators = [
        OperatorTime(
            group[0].op_type,
            kernel,
            len(group),
            sum(step.seconds for step in group),
            sum(step.share for step in group),
            _rate([(step.flops, step.seconds) for step in group]),
            _rate([(step.bytes, step.seconds) for step in group]),
        )
        for kernel, group in groups.items()
    ]
    return tuple(sorted(operators, key=lambda operator: -operator.seconds))


def _write_trace(
    path: Path, steps: Sequence[StepTime], runs: Sequence[Sequence[tuple[float, float]]]
) -> None:
    events = []
    for run, times in enumerate(runs if steps else ()):
        origin = runs[0][0][0]
        events.append(event(f"run {run}", "run", times[0][0] - origin, times[-1][1] - origin))
        for step, (start, end) in zip(steps, times, strict=True):
            details = {"kernel": step.kernel, "nodes": step.nodes, "flops": step.flops, "bytes": step.bytes}
            events.append(event(step.name, step.op_type, start - origin, end - origin, **details))
    with writing(path) as file:
        file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def profile(
    model: Model,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    runs: int = 20,
    trace: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Profile:
    """Times each step of the plan that really runs. `trace` names a file to write for Perfetto."""
    runs = positive_integer("runs", runs)
    session = session_of(model, options)
    if trace is not None:
        check_target(Path(trace), session.engine.builder.source.paths(), streams=True)
    feeds, generated = feeds_of(session, feeds, dims)
    with blaming(generated):
        for _ in range(_WARM_UP_RUNS):
            session.run(None, feeds)
        work = measure_work(session, feeds)
    profiled: list[list[tuple[float, float]]] = []
    plain: list[float] = []
    samples: dict[int, list[list[float]]] = {}
    for run in range(runs):
        plain += timer.durations(lambda: session.run(None, feeds), fewest=1)
        profiled.append([])
        seconds: dict[int, list[float]] = {}
        plan = session.engine.execute(Variant(), feeds, times=profiled[-1], body_seconds=seconds)[0]
        seconds[plan.native.id] = [end - start for start, end in profiled[-1]]
        for key, spent in seconds.items():
            samples.setdefault(key, []).append(spent)
        if progress:
            progress((run + 1) / runs)
    medians = {key: list(map(statistics.median, zip(*rows, strict=True))) for key, rows in samples.items()}
    total = sum(medians[plan.native.id])
    steps = _plan_times(plan, work, medians, total)
    if trace is not None:
        _write_trace(Path(trace), steps, profiled[:_MOST_TRACED_RUNS])
    threads, operators = session.engine.threads, _by_operator(steps)
    return Profile(threads, runs, total, statistics.median(plain), steps, operators, generated)
