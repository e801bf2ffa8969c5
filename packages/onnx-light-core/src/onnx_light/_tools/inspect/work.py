"""How much arithmetic and memory traffic each step of a run stands for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..._base.errors import OnnxLightError
from ..._graph import Node
from ..._plan.build import Variant
from ..._plan.plan import Plan
from ..._session.session import InferenceSession

Shapes: TypeAlias = Sequence[tuple[int, ...]]

_PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "MatMulIntegerToFloat"}
_PRODUCTS |= {"DynamicQuantizeMatMul", "FusedMatMul", "Gemm", "QGemm"}
_CONVOLUTION_WEIGHTS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_PICKING = {
    "Gather",
    "GatherElements",
    "GatherND",
    "GatherBlockQuantized",
    "EmbedLayerNormalization",
    "Slice",
}
_NO_TRAFFIC = {"Shape", "Size", "Dims", "If", "Loop", "Scan", "SequenceMap"}


@dataclass(frozen=True)
class Work:
    flops: int | None
    bytes: int | None


def _attention(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    if node.domain and node.op_type == "Attention":  # it projects its input first
        (batch, length, _), weights = inputs[0], inputs[1]
        keys = outputs[1][-2] if len(outputs) > 1 and outputs[1] else length
        return batch * length * math.prod(weights) + 2 * math.prod(outputs[0]) * keys
    present = outputs[1] if len(outputs) > 1 else ()
    keys = (present or inputs[1] or inputs[0])[-2]
    return 2 * math.prod(outputs[0]) * keys


def _multiply_adds(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    """Of the operators that are made of dot products; 0 for the rest, whose speed memory sets."""
    kind = node.op_type
    if node.domain not in ("", "com.microsoft"):
        return 0
    if kind in _PRODUCTS:
        return math.prod(outputs[0]) * inputs[0][-2 if node.attributes.get("transA") else -1]
    if kind in _CONVOLUTION_WEIGHTS:
        return math.prod(outputs[0]) * math.prod(inputs[_CONVOLUTION_WEIGHTS[kind]][1:])
    if kind == "ConvTranspose":
        return math.prod(inputs[0]) * math.prod(inputs[1][1:])
    if kind in ("RNN", "GRU", "LSTM"):
        return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    if kind in ("Attention", "MultiHeadAttention", "GroupQueryAttention"):
        return _attention(node, inputs, outputs)
    return 0


def _operands(node: Node, inputs: Sequence[Any]) -> list[tuple[tuple[int, ...], int]]:
    """The shape and bytes of each. A constant that the kernel packed arrives as None."""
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


def _count_model(session: InferenceSession, feeds: Mapping[str, Any]) -> tuple[Counter[str], set[str]]:
    """The operations of each of the model's nodes, and the nodes that read only part of their input.

    They come from a run without rewrites, so that any plugin's fusion is counted without knowing it.
    """
    flops: Counter[str] = Counter()
    picking: set[str] = set()
    namesakes: Counter[str] = Counter()

    def observe(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        node = plan.nodes[index]
        shapes = [shape for shape, _ in _operands(node, inputs)]
        try:
            count = 2 * _multiply_adds(node, shapes, [getattr(item, "shape", ()) for item in outputs])
        except (IndexError, ValueError):  # a form of the operator that the formulas do not cover
            count = 0
        flops[node.name] += count
        namesakes[node.name] += 1
        if node.op_type in _PICKING:
            picking.add(node.name)

    plain = session.engine.rebuilt(optimize=False) if session.engine.builder.optimize else session.engine
    plain.execute(Variant(), feeds, on_step=observe, times=[])
    return Counter({name: count for name, count in flops.items() if namesakes[name] == 1}), picking


def measure_work(session: InferenceSession, feeds: Mapping[str, Any]) -> list[Work]:
    """One for each step of the plan that these feeds take."""
    try:
        flops, picking = _count_model(session, feeds)
    except OnnxLightError:  # the model may run only as rewritten; if not, the run below says so
        flops, picking = Counter(), set()
    work: list[Work] = []

    def observe(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        step = plan.steps[index]
        arrays = [item for item in outputs if isinstance(item, np.ndarray)]
        written = sum(array.nbytes for array in arrays)
        reads = [size for _, size in _operands(plan.nodes[index], inputs)]
        count = sum(flops[name] for name in step.nodes)
        if not count and (step.op_type in _PICKING or picking.intersection(step.nodes)):
            reads = [min(size, written) for size in reads]
        first = inputs[0] if inputs else None
        view = isinstance(first, np.ndarray) and all(np.may_share_memory(first, array) for array in arrays)
        work.append(
            Work(count or None, None if view or step.op_type in _NO_TRAFFIC else sum(reads) + written)
        )

    session.engine.execute(Variant(), feeds, on_step=observe, times=[])
    return work
