"""What a model would run as, or everything that keeps it from running."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..._base.errors import KernelError
from ..._graph import Node
from ..._ort.descriptions import NodeArg, node_arg
from ..._plan.builder import Builder, Variant
from ..._plan.listing import nodes_cell, step_blocks, summary
from ..._plan.plan import Step
from ..._session.engine import Engine
from ..._session.session import InferenceSession
from ..._session.settings import configure
from ..._show.blocks import Block, Name, Shown, Table, number
from ..._show.words import count, some
from ..common import Model, session_of
from .drawing import Picture, draw

_MOST_SEPARATE_VALUES = 8


@dataclass(frozen=True)
class Unsupported:
    op_type: str
    domain: str
    opset: int
    nodes: tuple[str, ...]
    reason: str
    """Why the first of the nodes is refused."""


@dataclass(frozen=True)
class RewriteCount:
    library: str
    name: str
    fired: int
    """How often it changed the graph."""
    refused: dict[str, int]
    """How often it was kept from that, by reason."""


@dataclass(frozen=True)
class Declined:
    """Nodes that a kernel of the user's own libraries left to others."""

    kernel: str
    nodes: list[str]
    reasons: list[str]


@dataclass(frozen=True, repr=False)
class Explanation(Shown):
    """The steps of a model with their kernels, or else the operators that keep it from running."""

    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    opsets: dict[str, int]
    steps: tuple[Step, ...]
    """It is empty if anything is unsupported."""
    unsupported: tuple[Unsupported, ...]
    rewrites: tuple[RewriteCount, ...] = ()
    """Those that did or tried anything, and all of the user's own libraries."""
    declined: tuple[Declined, ...] = ()
    plan_cache: str | None = None
    """Whether the plan was loaded from the cache or stored there, or why neither. None without a cache."""

    def graph(self) -> Picture:
        """Returns an SVG picture of the plan, with a colour for each library. A notebook shows it."""
        return draw(self.steps, [each.name for each in self.inputs], [each.name for each in self.outputs])

    def blocks(self, *, everything: bool = False) -> Iterator[Block]:
        """Steps that repeat, and long lists of inputs and outputs, are folded unless `everything`."""
        if self.unsupported:
            yield f"The model cannot run: it has {count(len(self.unsupported), 'unsupported operator')}."
        else:
            yield summary(self.steps)
        if self.plan_cache:
            yield f"Plan cache: {self.plan_cache}."
        yield _values("Inputs", self.inputs, everything)
        yield _values("Outputs", self.outputs, everything)
        if self.unsupported:
            yield from _unsupported(self.unsupported)
            return
        yield from step_blocks(self.steps, folded=not everything)
        for item in self.declined:
            yield f"{item.kernel} declined {some(item.nodes)}: {'; '.join(item.reasons)}"
        if self.rewrites:
            yield Table("Rewrites", ["Rewrite", number("Fired"), "Refused"], map(_rewrite_row, self.rewrites))


def _values(title: str, values: tuple[NodeArg, ...], everything: bool) -> Table:
    """Many values of one type and shape, such as a decoder's cache, share a row."""
    names: dict[tuple[str, str, str], list[str]] = {}
    for value in values:
        shape = f"[{', '.join('?' if dim is None else str(dim) for dim in value.shape)}]"
        apart = value.name if everything or len(values) <= _MOST_SEPARATE_VALUES else ""
        names.setdefault((value.type, shape, apart), []).append(value.name)
    rows = ((Name(some(group, 1)), kind, shape) for (kind, shape, _), group in names.items())
    return Table(title, ["Name", "Type", "Shape"], rows)


def _unsupported(items: tuple[Unsupported, ...]) -> Iterator[Block]:
    names = [f"{item.domain or 'ai.onnx'}:{item.op_type}" for item in items]
    rows = ((Name(name), item.opset, nodes_cell(item.nodes)) for name, item in zip(names, items, strict=True))
    yield Table("Unsupported operators", ["Operator", number("Opset"), "Nodes"], rows)
    yield from (f"{name}: {item.reason}" for name, item in zip(names, items, strict=True))


def _rewrite_row(item: RewriteCount) -> tuple[object, ...]:
    refused = "; ".join(f"{times}x: {why}" for why, times in item.refused.items())
    return Name(f"{item.library}:{item.name}"), item.fired, refused or None


def _explanation(
    interface: Any, steps: tuple[Step, ...], unsupported: tuple[Unsupported, ...]
) -> Explanation:
    inputs = tuple(node_arg(*entry) for entry in interface.inputs.items())
    outputs = tuple(node_arg(*entry) for entry in interface.outputs)
    return Explanation(inputs, outputs, dict(interface.opsets), steps, unsupported)


def _obstacles(builder: Builder) -> Explanation:
    model, chooser = builder.prepare(Variant())
    found: dict[tuple[str, str, int], list[tuple[Node, str]]] = {}
    for node in (node for graph in model.graph.walk() for node in graph.nodes):
        if node.subgraphs() and chooser.registered(node):
            continue  # Its kernel cannot be set up before its bodies are planned.
        try:
            chooser.choose(node)
        except KernelError as error:
            found.setdefault((node.op_type, node.domain, node.opset), []).append((node, str(error)))
    unsupported = tuple(
        Unsupported(*key, tuple(node.name for node, _ in refused), refused[0][1])
        for key, refused in found.items()
    )
    return _explanation(model, (), unsupported)


def explain(model: Model, **options: Any) -> Explanation:
    """Returns the steps of a model with their kernels, or else all its unsupported operators."""
    if isinstance(model, InferenceSession):
        engine = session_of(model, options).engine
    else:
        builder, settings = configure(model, **options)
        try:
            engine = Engine(builder, settings)
        except KernelError:
            with builder.source.reading():
                explanation = _obstacles(builder)
            if not explanation.unsupported:
                raise
            return explanation
    explanation = _explanation(engine.interface, tuple(engine.plan.steps), ())
    return replace(
        explanation,
        rewrites=tuple(RewriteCount(**fields) for fields in engine.interface.rewrites),
        declined=tuple(Declined(**fields) for fields in engine.interface.declines),
        plan_cache=engine.cache.status if engine.cache else None,
    )
