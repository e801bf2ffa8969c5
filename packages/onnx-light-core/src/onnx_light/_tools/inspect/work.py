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
from ..._plan.build import Variant
from ..._plan.plan import Plan
from ..._session.session import InferenceSession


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


def _count_model(session: InferenceSession, feeds: Mapping[str, Any]) -> tuple[Counter[str], set[str]]:
    """Returns the operations of each of the model's nodes, and the nodes that read only part of their input.

    They come from a run without rewrites, so that any plugin's fusion is counted without knowing it.
    """
    flops: Counter[str] = Counter()
    picking: set[str] = set()
    namesakes: Counter[str] = Counter()
    schemas = session.engine.builder.registry.schemas

    def observe(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        node = plan.nodes[index]
        flops[node.name] += _flops(schemas.get((node.domain, node.op_type)), node, inputs, outputs)
        namesakes[node.name] += 1
        if Trait.PICKING in node.traits:
            picking.add(node.name)

    plain = session.engine.rebuilt(optimize=False) if session.engine.builder.optimize else session.engine
    plain.execute(Variant(), feeds, on_step=observe, times=[])
    return Counter({name: count for name, count in flops.items() if namesakes[name] == 1}), picking


def measure_work(session: InferenceSession, feeds: Mapping[str, Any]) -> list[Work]:
    """Returns the work of each step of the plan that these feeds take."""
    try:
        flops, picking = _count_model(session, feeds)
    except OnnxLightError:  # the model may run only as rewritten; if not, the run below says so
        flops, picking = Counter(), set()
    work: list[Work] = []

    def observe(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        step, node = plan.steps[index], plan.nodes[index]
        arrays = [item for item in outputs if isinstance(item, np.ndarray)]
        written = sum(array.nbytes for array in arrays)
        reads = [size for _, size in _operands(node, inputs)]
        count = sum(flops[name] for name in step.nodes)
        if not count and (Trait.PICKING in node.traits or picking.intersection(step.nodes)):
            reads = [min(size, written) for size in reads]
        first = inputs[0] if inputs else None
        view = isinstance(first, np.ndarray) and all(np.may_share_memory(first, array) for array in arrays)
        # The traffic of a step with a subgraph is that of the steps inside, which are not seen here.
        no_traffic = view or step.subgraphs or Trait.SHAPE_ONLY in node.traits
        work.append(Work(count or None, None if no_traffic else sum(reads) + written))

    session.engine.execute(Variant(), feeds, on_step=observe, times=[])
    return work
