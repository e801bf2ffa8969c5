"""The steps of a plan as a table, in which layers that repeat stand once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from .._show.blocks import Block, Name, Shown, Table, number
from .._show.words import count, some
from .plan import Step

_LONGEST_LAYER = 200  # in steps
_LEAST_SAVED_ROWS = 4  # Folding fewer would make the table harder to read, and hardly shorter.


def numbered(steps: Sequence[Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the steps and those of their subgraphs, which get numbers such as `4.then_branch.0`."""
    for index, step in enumerate(steps):
        yield f"{prefix}{index}", step
        for name, body in step.subgraphs.items():
            yield from numbered(body, f"{prefix}{index}.{name}.")


def place_cell(place: str) -> Name:
    """Its short form has one letter for each subgraph's name, as in `4.t.0`."""
    return Name(place, re.sub(r"([A-Za-z])\w*", r"\1", place))


def kernel_cell(kernel: str) -> Name:
    """Its short form has the library and the operator, and the device unless that is the CPU."""
    parts = kernel.split(":")
    return Name(
        kernel, ":".join([*(part for part in parts[:2] if part != "CPU"), parts[-1]]), is_essential=True
    )


def nodes_cell(nodes: Sequence[str], otherwise: str = "-") -> Name:
    """Its short form has the last node, which makes the step's result, and the number of the others."""
    if len(nodes) <= 1:
        return Name(nodes[0] if nodes else otherwise)
    return Name(some(nodes), f"{nodes[-1]} +{len(nodes) - 1}")


class Run(NamedTuple):
    """The `length` items from `start` on, which occur `times` times in a row."""

    start: int
    length: int
    times: int


def repeats(items: Sequence[Hashable]) -> Iterator[Run]:
    """Cuts the items into runs. At each place it takes the run that saves the most rows, or else one item."""
    start = 0
    while start < len(items):
        best, most_saved = Run(start, 1, 1), _LEAST_SAVED_ROWS - 1
        for length in range(1, min(_LONGEST_LAYER, (len(items) - start) // 2) + 1):
            end = start + length
            while end < len(items) and items[end] == items[end - length]:
                end += 1
            times = (end - start) // length
            if (times - 1) * length > most_saved:
                best, most_saved = Run(start, length, times), (times - 1) * length
        yield best
        start += best.length * best.times


def _note(step: Step) -> str:
    """Every reason opens with the kernel's place in the order. What follows is worth reading."""
    return step.reason.partition("; ")[2]


def summary(steps: Sequence[Step]) -> str:
    every = [step for _, step in numbered(steps)]
    fused = [step for step in every if len(step.nodes) > 1]
    libraries = Counter(step.library for step in every).most_common()
    sentences = [f"{count(len(every), 'step')}, {sum(not step.native for step in every)} in Python."]
    if fused:
        sentences.append(f"{sum(len(step.nodes) for step in fused)} nodes are fused into {len(fused)}.")
    if libraries:
        sentences.append(f"By library: {', '.join(f'{name} {total}' for name, total in libraries)}.")
    return " ".join(sentences)


def step_blocks(steps: Sequence[Step], *, folded: bool = True) -> Iterator[Block]:
    listed = list(numbered(steps))
    kinds = [(place.count("."), step.kernel, step.native) if folded else place for place, step in listed]
    runs = list(repeats(kinds))
    rows = [
        (
            place_cell(place),
            run.times,
            kernel_cell(step.kernel),
            "C++" if step.native else "Python",
            nodes_cell(step.nodes),
        )
        for run in runs
        for place, step in listed[run.start : run.start + run.length]
    ]
    if len(rows) == len(listed):
        yield Table("Steps", [number("#"), "Kernel", "In", "Nodes"], [(row[0], *row[2:]) for row in rows])
    else:
        yield Table("Steps", [number("#"), number("Times"), "Kernel", "In", "Nodes"], rows)
        yield "Steps that repeat are listed once. `onnx-light explain --all` lists each."

    notes: dict[str, list[str]] = {}
    for place, step in listed:
        if note := _note(step):
            notes.setdefault(note, []).append(place)
    for note, places in notes.items():
        yield f"{'Step' if len(places) == 1 else 'Steps'} {some(places, 8)}: {note}"


class Steps(Shown, list[Step]):
    """A list of steps that prints as a table."""

    def blocks(self) -> Iterator[Block]:
        yield summary(self)
        yield from step_blocks(self)
