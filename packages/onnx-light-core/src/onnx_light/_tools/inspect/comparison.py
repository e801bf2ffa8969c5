"""What `compare` finds, and how that reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..._plan.listing import nodes_cell, numbered, place_cell
from ..._show.blocks import Block, Column, Name, Shown, Table, number
from ..._show.words import some
from ..inputs import GeneratedInput, about_generated

_SHOWN_STEPS = 10


@dataclass(frozen=True)
class StepCheck:
    """An error is the largest difference as a share of the size of its row, or None if unknown."""

    index: int
    name: str
    op_type: str
    kernel: str
    nodes: tuple[str, ...]
    makes_nan: bool
    """Whether an output has NaN, and no input that the run computed or was fed has."""
    status: Literal["agrees", "differs", "unchecked"] = "unchecked"
    own_error: float | None = None
    """The difference from the other runtime on the same inputs."""
    inherited_error: float | None = None
    """How far the errors in its inputs move the other runtime's result."""
    total_error: float | None = None
    note: str = ""
    subgraphs: Mapping[str, tuple[StepCheck, ...]] = field(default_factory=dict)
    """The steps of its bodies in their first run, by attribute."""


@dataclass(frozen=True)
class OutputCheck:
    name: str
    agrees: bool | None
    """Whether the last piece of the model that makes it agrees, in a run that nothing observes."""
    total_error: float | None


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """How each step of a plan agrees with another runtime."""

    against: str
    agrees: bool
    """Whether no step or output differs, no step makes NaN, and the run did not fail."""
    first: StepCheck | None
    """The first step that differs or makes NaN. It is one of a body if that shows the fault."""
    failure: str | None
    """The error that ended our run, in which case `steps` holds those before it."""
    steps: tuple[StepCheck, ...]
    outputs: tuple[OutputCheck, ...]
    saved: str | None
    generated: tuple[GeneratedInput, ...] = ()
    """The inputs that were not given."""

    def blocks(self, *, everything: bool = False) -> Iterator[Block]:
        """It lists the worst steps, or else `everything`."""
        steps = dict(numbered(self.steps))
        tally = Counter(step.status for step in steps.values())
        yield (
            f"{_conclusion(self)} "
            f"Steps: {tally['agrees']} agree, {tally['differs']} differ, {tally['unchecked']} unchecked."
        )
        if self.failure:
            yield f"The run then failed: {self.failure}"
        if self.generated:
            yield about_generated(self.generated)
        if shown := list(steps) if everything else _worst(steps):
            columns: list[Column | str] = [
                number("#"),
                "Nodes",
                "Kernel",
                number("Own error"),
                number("Inherited"),
                "Result",
            ]
            yield Table("Steps" if everything else "Worst steps", columns, (_row(p, steps[p]) for p in shown))
            yield from (f"Step {place}: {steps[place].note}" for place in shown if steps[place].note)
        if self.outputs:
            rows = ((Name(output.name), _error(output.total_error) or "unchecked") for output in self.outputs)
            yield Table("Outputs", ["Name", number("Total error")], rows)


def _error(value: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:.1e}" if value else "0"


def _row(place: str, step: StepCheck) -> tuple[object, ...]:
    status = f"{step.status}, makes NaN" if step.makes_nan else step.status
    names = nodes_cell(step.nodes, step.name), Name(step.kernel, step.op_type)
    return place_cell(place), *names, _error(step.own_error), _error(step.inherited_error), status


def _worst(steps: dict[str, StepCheck]) -> list[str]:
    """Returns the numbers of the steps to show, in running order."""
    bad = [place for place, step in steps.items() if step.status == "differs" or step.makes_nan]
    unchecked = [place for place, step in steps.items() if step.status == "unchecked"]
    errors = {place: step.own_error for place, step in steps.items() if step.own_error}
    largest = sorted(errors, key=lambda place: -errors[place])
    chosen = bad[:_SHOWN_STEPS] or [*unchecked[: _SHOWN_STEPS // 2], *largest][:_SHOWN_STEPS]
    return [place for place in steps if place in chosen]


def _conclusion(result: Comparison) -> str:
    first = result.first
    if first is None:
        wrong = [output.name for output in result.outputs if output.agrees is False]
        if wrong:
            return f"No step disagrees with {result.against}, but these outputs do: {some(wrong)}."
        return f"No step that was checked disagrees with {result.against}, and none makes NaN."
    place = next(place for place, step in numbered(result.steps) if step == first)
    where = f"step {place}, {some(first.nodes, 12) or first.name} ({first.kernel})"
    if first.status != "differs":
        too = f" On the same inputs {result.against} agrees." if first.own_error is not None else ""
        return f"The first to make NaN is {where}.{too}"
    return (
        f"The first to disagree with {result.against} is {where}. "
        f"Own error: {_error(first.own_error)}; inherited: {_error(first.inherited_error) or 'unknown'}."
    )
