"""How much arithmetic and memory traffic each step of a run stands for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.errors import OnnxLightError
from ..._contract.schema import CANNOT_TELL, Schema
from ..._graph import Node, Trait
from ..._plan.builder import Variant
from ..._plan.plan import Plan
from ..._session.engine import Engine, StepObserver
from ..._session.session import InferenceSession
from .bodies import Bodies, bodies_of


@dataclass(frozen=True)
class Work:
    flops: int | None
    bytes: int | None


def _operands(node: Node, inputs: Sequence[Any]) -> list[tuple[tuple[int, ...], int]]:
    """Returns the shape and the bytes of each input. A constant that the kernel packed arrives as None."""
    found = []
    for value, given in zip(node.inputs, inputs, strict=True):
        if isinstance(given, np.ndarray):
            found.append((given.shape, given.nbytes))
        elif given is None and value is not None and value.dtype:
            shape = tuple(dim for dim in value.shape or () if isinstance(dim, int))
            found.append((shape, math.prod(shape) * value.dtype.numpy.itemsize))
        else:
            found.append(((), 0))
    return found


def _flops(schema: Schema | None, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
    """Returns 0 for an operator that is not made of dot products, since memory sets its speed."""
    if schema is None or schema.multiply_adds is None:
        return 0
    input_shapes = [shape for shape, _ in _operands(node, inputs)]
    output_shapes = [item.shape if isinstance(item, np.ndarray) else () for item in outputs]
    try:
        return 2 * schema.multiply_adds(node, input_shapes, output_shapes)
    except CANNOT_TELL:
        return 0


def _observe_all(engine: Engine, feeds: Mapping[str, Any], observe: StepObserver) -> Plan:
    """Makes one run in which the observer sees every step, those of subgraphs included."""
    bodies = Bodies(engine)

    def observe_body(key: int, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        if index >= 0:
            observe(bodies[key].plan, index, inputs, outputs)

    return engine.execute(Variant(), feeds, on_step=observe, on_body_step=observe_body, times=[])[0]


def _count_model(session: InferenceSession, feeds: Mapping[str, Any]) -> tuple[Counter[str], set[str]]:
    """Returns the operations of each of the model's nodes, and the nodes that read only part of their input.

    They come from a run without rewrites, so that any plugin's fusion is counted without knowing it.
    """
    flops: Counter[str] = Counter()
    picking: set[str] = set()
    namesakes: dict[str, set[Node]] = {}
    schema_of = session.engine.builder.registry.schema_of

    def observe(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        node = plan.nodes[index]
        flops[node.name] += _flops(schema_of((node.domain, node.op_type)), node, inputs, outputs)
        namesakes.setdefault(node.name, set()).add(node)
        if Trait.PICKING in node.traits:
            picking.add(node.name)

    plain = session.engine.rebuilt(optimize=False) if session.engine.builder.optimize else session.engine
    _observe_all(plain, feeds, observe)
    return Counter({name: count for name, count in flops.items() if len(namesakes[name]) == 1}), picking


def measure_work(session: InferenceSession, feeds: Mapping[str, Any]) -> dict[int, list[Work]]:
    """Returns the work of each step of the plan that these feeds take, and of its bodies, by `native.id`."""
    try:
        flops, picking = _count_model(session, feeds)
    except OnnxLightError:  # The model may run only as rewritten. If not, the run below says so.
        flops, picking = Counter(), set()
    traffic: Counter[Node] = Counter()

    def observe(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        step, node = plan.steps[index], plan.nodes[index]
        arrays = [item for item in outputs if isinstance(item, np.ndarray)]
        written = sum(array.nbytes for array in arrays)
        reads = [size for _, size in _operands(node, inputs)]
        multiplies = any(flops[name] for name in step.nodes)
        if not multiplies and (Trait.PICKING in node.traits or picking.intersection(step.nodes)):
            reads = [min(size, written) for size in reads]
        first = inputs[0] if inputs else None
        view = isinstance(first, np.ndarray) and all(np.may_share_memory(first, array) for array in arrays)
        # The traffic of a step with a subgraph is that of the steps inside.
        if not (view or step.subgraphs or Trait.SHAPE_ONLY in node.traits):
            traffic[node] += sum(reads) + written

    main = _observe_all(session.engine, feeds, observe)
    return {
        plan.native.id: [
            Work(sum(flops[name] for name in node.sources) or None, traffic.get(node)) for node in plan.nodes
        ]
        for plan in (main, *(body.plan for body in bodies_of(main)))
    }
