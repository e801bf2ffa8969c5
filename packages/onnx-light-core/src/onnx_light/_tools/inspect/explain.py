"""What a model would run as, or everything that keeps it from running."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..._base.errors import KernelError
from ..._graph import Node
from ..._load.hub import local_model
from ..._ort.methods import NodeArg
from ..._plan.build import Builder, Variant
from ..._plan.plan import Step
from ..._session.session import InferenceSession
from ..common import Model, session_of


@dataclass(frozen=True)
class Unsupported:
    op_type: str
    domain: str
    opset: int
    nodes: tuple[str, ...]
    reason: str
    """For the first of the nodes."""


@dataclass(frozen=True)
class Explanation:
    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    opsets: dict[str, int]
    steps: tuple[Step, ...]
    """Empty if anything is unsupported."""
    unsupported: tuple[Unsupported, ...]


class _Unplanned(InferenceSession):
    """Checks its arguments as any session does, and stops short of the plan, which may not exist."""

    def _start(self, builder: Builder) -> None:
        self._builder = builder


def _obstacles(builder: Builder) -> Explanation:
    model, chooser = builder.prepare(Variant())
    found: dict[tuple[str, str, int], list[tuple[Node, str]]] = {}
    for node in (node for graph in model.graph.walk() for node in graph.nodes):
        if node.subgraphs() and chooser.registered(node):
            continue  # its kernel cannot be set up before its bodies are planned
        try:
            chooser.choose(node)
        except KernelError as error:
            found.setdefault((node.op_type, node.domain, node.opset), []).append((node, str(error)))
    return Explanation(
        tuple(NodeArg._of(*entry) for entry in model.inputs.items()),
        tuple(NodeArg._of(*entry) for entry in model.outputs),
        model.opsets,
        (),
        tuple(
            Unsupported(*key, tuple(node.name for node, _ in refused), refused[0][1])
            for key, refused in found.items()
        ),
    )


def explain(model: Model, **options: Any) -> Explanation:
    """The steps of a model with their kernels, or else all its unsupported operators."""
    if isinstance(model, InferenceSession):
        session = session_of(model, options)
    else:
        session = _Unplanned(local_model(model), **options)
        try:
            InferenceSession._start(session, session._builder)
        except KernelError:
            explanation = _obstacles(session._builder)
            if not explanation.unsupported:
                raise
            return explanation
    inputs, outputs = tuple(session.get_inputs()), tuple(session.get_outputs())
    return Explanation(inputs, outputs, dict(session._interface.opsets), tuple(session.explain()), ())
