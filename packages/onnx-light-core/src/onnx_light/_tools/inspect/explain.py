"""What a model would run as, or everything that keeps it from running."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..._base.errors import KernelError
from ..._graph import Node
from ..._ort.descriptions import NodeArg, node_arg
from ..._plan.builder import Builder, Variant
from ..._plan.plan import Step
from ..._session.engine import Engine
from ..._session.session import InferenceSession
from ..._session.settings import configure
from ..common import Model, session_of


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


@dataclass(frozen=True)
class Explanation:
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
