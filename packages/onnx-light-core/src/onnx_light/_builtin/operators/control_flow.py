"""If, Loop, Scan and SequenceMap. Their bodies are plans of their own.

The first three also have native kernels, which leave to these only a loop that stacks or walks strings.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..._base.dtypes import Array, DType
from ..._contract.kernel import kernel
from ..._contract.schema import OutputType, Schema
from ..._graph import Dim, Graph, Node, Shape, Value
from ._records import shared_sizes
from ._support import axis_of

_TRUE = np.array(True)
_TRUE.flags.writeable = False


class Subgraph(Protocol):
    output_types: Sequence[tuple[DType, Shape | None]]

    def __call__(self, inputs: Sequence[Any], captured: Sequence[Any]) -> list[Any]: ...


def _split(node: Node, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """Returns a node's own inputs, and the values that its subgraphs capture."""
    own = len(values) - node.captures
    return values[:own], values[own:]


def _single(value: Array, what: str) -> Any:
    if not isinstance(value, np.ndarray) or value.size != 1:
        raise ValueError(f"{what} must be a tensor with one element")
    return value.item()


class _ScanOutput:
    """The values of all iterations. They grow in one array, where `memory_limit` sees it."""

    def __init__(self, described: tuple[DType, Shape | None]) -> None:
        dtype, shape = described
        sizes = [dim if isinstance(dim, int) else 0 for dim in shape or ()]
        self._rows: Array = np.empty([0, *sizes], (dtype or DType.FLOAT).numpy)
        self._knows_rank = shape is not None
        self._count = 0

    def append(self, item: Array) -> None:
        rows, count = self._rows, self._count
        if not isinstance(item, np.ndarray):
            raise ValueError(f"a scan output must be a tensor, and is a {type(item).__name__}")
        if count and (item.shape != rows.shape[1:] or item.dtype != rows.dtype):
            raise ValueError(
                f"a scan output was {rows.dtype}{list(rows.shape[1:])}, "
                f"and is {item.dtype}{list(item.shape)} in iteration {count}"
            )
        if count == len(rows):
            self._rows = np.empty((count + count // 2 + 1, *item.shape), item.dtype)
            if count:
                self._rows[:count] = rows
        self._rows[count, ...] = item
        self._count += 1

    def result(self, axis: int = 0, backward: int = 0) -> Array:
        rows = self._rows[: self._count][:: -1 if backward else 1]
        return np.moveaxis(rows, 0, axis) if self._count or self._knows_rank else rows


@kernel("If")
def if_(*values: Any, node: Node, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    (condition,), captured = _split(node, values)
    return tuple((then_branch if _single(condition, "the condition") else else_branch)((), captured))


@kernel("Loop")
def loop(*values: Any, node: Node, body: Subgraph) -> tuple[Any, ...]:
    own, captured = _split(node, values)
    limit = own[0] if own else None
    condition = own[1] if len(own) > 1 and own[1] is not None else _TRUE
    carried = list(own[2:])
    scanned = [_ScanOutput(described) for described in body.output_types[1 + len(carried) :]]
    for iteration in itertools.count() if limit is None else range(_single(limit, "the trip count")):
        # The specification ignores the body's condition when the node has none; onnxruntime and every
        # exporter go by it all the same.
        if not _single(condition, "the condition"):
            break
        condition, *results = body((np.array(iteration, np.int64), _TRUE, *carried), captured)
        carried = results[: len(carried)]
        for items, item in zip(scanned, results[len(carried) :], strict=True):
            items.append(item)
    return (*carried, *(stack.result() for stack in scanned))[: len(node.outputs)]


@kernel("Scan", since=9)
def scan(
    *values: Any,
    node: Node,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    own, captured = _split(node, values)
    if not 1 <= num_scan_inputs <= len(own):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, and the node has {len(own)} inputs")
    state, inputs = list(own[:-num_scan_inputs]), own[-num_scan_inputs:]
    sequences = [
        np.moveaxis(x, axis, 0)[:: -1 if backward else 1]
        for x, axis, backward in zip(
            inputs,
            scan_input_axes or [0] * len(inputs),
            scan_input_directions or [0] * len(inputs),
            strict=True,
        )
    ]
    if len({len(sequence) for sequence in sequences}) != 1:
        raise ValueError(
            f"the scan inputs have different lengths: {[len(sequence) for sequence in sequences]}"
        )
    scanned = [_ScanOutput(described) for described in body.output_types[len(state) :]]
    for step in range(len(sequences[0])):
        results = body((*state, *(sequence[step, ...] for sequence in sequences)), captured)
        state = results[: len(state)]
        for items, item in zip(scanned, results[len(state) :], strict=True):
            items.append(item)
    axes = scan_output_axes or [0] * len(scanned)
    directions = scan_output_directions or [0] * len(scanned)
    outputs = [stack.result(axis, back) for stack, axis, back in zip(scanned, axes, directions, strict=True)]
    return (*state, *outputs)[: len(node.outputs)]


@kernel("Scan", until=8)
def batched_scan(
    *values: Any, node: Node, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Any, ...]:
    """Opset 8 scans axis 1 of each item of a batch, up to that item's length, and pads with zeros."""
    (lengths, *inputs), captured = _split(node, values)
    states = len(inputs) - num_scan_inputs
    batch, longest = inputs[-1].shape[:2]
    rows = []
    for item in range(batch):
        length = longest if lengths is None else int(lengths[item])
        if not 0 <= length <= longest:
            raise ValueError(f"sequence length {length} is not between 0 and {longest}")
        own = [x[item, ...] if i < states else x[item, :length] for i, x in enumerate(inputs)]
        results = scan(
            *own,
            *captured,
            node=node,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [
            np.concatenate([y, np.zeros((longest - length, *y.shape[1:]), y.dtype)]) for y in results[states:]
        ]
        rows.append((*results[:states], *padded))
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


@kernel("SequenceMap")
def sequence_map(*values: Any, node: Node, body: Subgraph) -> tuple[Any, ...]:
    own, captured = _split(node, values)
    if len(lengths := {len(value) for value in own if isinstance(value, list)}) != 1:
        raise ValueError(f"the sequences must have one length, and have {sorted(lengths)}")
    rows = [body([v[i] if isinstance(v, list) else v for v in own], captured) for i in range(len(own[0]))]
    return tuple([row[i] for row in rows] for i in range(len(node.outputs)))


def _common_shape(a: Value | None, b: Value) -> list[Dim | None] | None:
    """Returns what holds for a value that may be either of these."""
    if a is None or a.shape is None or b.shape is None or a.rank != b.rank:
        return None
    return shared_sizes([a.shape, b.shape])


def _stacked(item: Value, count: Dim | None, axis: int = 0) -> OutputType:
    """A symbolic size is not kept: it may be the body's own, and it becomes 0 if the body never runs."""
    if item.shape is None:
        return item.dtype, None
    sizes: list[Dim | None] = [size if isinstance(size, int) else None for size in item.shape]
    sizes.insert(axis_of(axis, len(sizes) + 1), count)
    return item.dtype, sizes


def _carried(initial: Sequence[Value | None], results: Sequence[Value]) -> list[OutputType]:
    return [(last.dtype, _common_shape(first, last)) for first, last in zip(initial, results, strict=False)]


def _infer_if(node: Node) -> list[OutputType]:
    pairs = zip(node.attributes["then_branch"].outputs, node.attributes["else_branch"].outputs, strict=False)
    return [(a.dtype if a.dtype == b.dtype else DType.UNDEFINED, _common_shape(a, b)) for a, b in pairs]


def _infer_loop(node: Node) -> list[OutputType]:
    initial = _split(node, node.inputs)[0][2:]
    body: Graph = node.attributes["body"]
    results = body.outputs[1:]
    stacked = [_stacked(item, None) for item in results[len(initial) :]]
    for index, empty in enumerate(body.empty_shapes or ()):  # A shape must also hold if there is no trip.
        dtype, shape = stacked[index]
        has_rank = shape is not None and empty is not None and len(shape) == 1 + len(empty)
        stacked[index] = dtype, shared_sizes([shape or (), (None, *(empty or ()))]) if has_rank else None
    return _carried(initial, results) + stacked


def _infer_scan(node: Node) -> list[OutputType]:
    body: Graph = node.attributes["body"]
    if node.opset < 9:
        return [(value.dtype, None) for value in body.outputs]
    own = _split(node, node.inputs)[0]
    states = len(own) - node.attributes["num_scan_inputs"]
    first_scanned = node.input(states).shape
    input_axes = node.attribute("scan_input_axes") or [0]
    length = first_scanned[input_axes[0]] if first_scanned else None
    items = body.outputs[states:]
    output_axes = node.attribute("scan_output_axes") or [0] * len(items)
    stacked = [_stacked(item, length, axis) for item, axis in zip(items, output_axes, strict=True)]
    return _carried(own[:states], body.outputs) + stacked


SCHEMAS = [
    Schema("If", "", _infer_if),
    Schema("Loop", "", _infer_loop),
    Schema("Scan", "", _infer_scan),
    Schema("SequenceMap", "", lambda node: [(DType.UNDEFINED, None)] * len(node.outputs)),
]
