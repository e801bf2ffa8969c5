"""If, Loop, Scan and SequenceMap. Their bodies are plans of their own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..._base.dtypes import Array, DType
from ..._contract.kernel import kernel
from ..._graph import Node, Shape


class Subgraph(Protocol):
    output_types: Sequence[tuple[DType, Shape | None]]

    def __call__(self, inputs: Sequence[Any], captured: Sequence[Any]) -> list[Any]: ...


def _split(node: Node, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """A node's own inputs, and the values that its subgraphs capture."""
    own = len(values) - node.captures
    return values[:own], values[own:]


def _single(value: Array, what: str) -> Any:
    if not isinstance(value, np.ndarray) or value.size != 1:
        raise ValueError(f"{what} must be a tensor with one element")
    return value.item()


class _Stack:
    """A scan output. It grows in one array, where `memory_limit` sees it."""

    def __init__(self, described: tuple[DType, Shape | None]) -> None:
        dtype, shape = described
        sizes = [dim if isinstance(dim, int) else 0 for dim in shape or ()]
        self._rows: Array = np.empty([0, *sizes], (dtype or DType.FLOAT).numpy)
        self._ranked = shape is not None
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
        return np.moveaxis(rows, 0, axis) if self._count or self._ranked else rows


@kernel("If")
def if_(*values: Any, node: Node, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    (condition,), captured = _split(node, values)
    return tuple((then_branch if _single(condition, "the condition") else else_branch)((), captured))


@kernel("Loop")
def loop(*values: Any, node: Node, body: Subgraph) -> tuple[Any, ...]:
    own, captured = _split(node, values)
    limit, condition, *carried = list[Any]((*own, *[None] * (2 - len(own))))
    scanned = [_Stack(described) for described in body.output_types[1 + len(carried) :]]
    condition = np.array(True) if condition is None else condition
    for iteration in itertools.count() if limit is None else range(_single(limit, "the trip count")):
        # The specification ignores the body's condition when the node has none; onnxruntime and every
        # exporter go by it all the same.
        if not _single(condition, "the condition"):
            break
        condition, *results = body((np.array(iteration, np.int64), condition, *carried), captured)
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
    scanned = [_Stack(described) for described in body.output_types[len(state) :]]
    for step in range(len(sequences[0])):
        results = body((*state, *(sequence[step, ...] for sequence in sequences)), captured)
        state = results[: len(state)]
        for items, item in zip(scanned, results[len(state) :], strict=True):
            items.append(item)
    axes, directions = (given or [0] * len(scanned) for given in (scan_output_axes, scan_output_directions))
    outputs = [stack.result(axis, back) for stack, axis, back in zip(scanned, axes, directions, strict=True)]
    return (*state, *outputs)[: len(node.outputs)]


@kernel("Scan", until=8)
def batched_scan(
    *values: Any, node: Node, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Any, ...]:
    """Opset 8 scans axis 1 of each item of a batch, up to that item's length, and pads with zeros."""
    (lengths, *inputs), captured = _split(node, values)
    states, (batch, longest) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    rows = []
    for item in range(batch):
        length = longest if lengths is None else int(lengths[item])
        if not 0 < length <= longest:
            raise ValueError(f"sequence length {length} is not between 1 and {longest}")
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


KERNELS = [if_, loop, scan, batched_scan, sequence_map]
