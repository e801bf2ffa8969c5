"""The rewrite that computes an output for its last position only: index -1 of its last axis but one."""

from __future__ import annotations

import numpy as np

from .._graph import Dim, Node, Symbolic, Trait, Value
from .._rewrite import Editor, Phase, Rewrite

_LAST_ROW = (-1, np.iinfo(np.int64).max, -2)  # Slice's start, end and axis


def is_product(node: Node) -> bool:
    return Trait.PRODUCT in node.traits or node.op_type in ("MatMul", "MatMulInteger", "MatMulNBits")


def _rows_of_product(node: Node, matrices: list[int]) -> list[int] | None:
    """Returns None unless the inputs with the first one's rows are just those that are not constant."""
    rows = (node.input(0).shape or ())[:-1]
    with_rows = [index for index in matrices if (node.input(index).shape or ())[:-1] == rows]
    return with_rows if with_rows == [i for i in matrices if node.input(i).constant is None] else None


def _row_inputs(node: Node) -> list[int] | None:
    """Returns the inputs whose last row gives the node's last row, or None unless it works row by row."""
    ranks = [value.rank if value else 0 for value in node.inputs]
    if not ranks or None in ranks or Trait.RANDOM in node.traits:
        return None
    matrices = [index for index, rank in enumerate(ranks) if rank and rank >= 2]
    if Trait.ELEMENT_WISE in node.traits:
        return matrices
    if 0 not in matrices:
        return None
    if Trait.PRODUCT in node.traits:
        return _rows_of_product(node, matrices)
    last_axis = (-1, (ranks[0] or 0) - 1)
    if Trait.ROW_WISE in node.traits:
        has_weights = any(node.input(index).constant is not None for index in matrices[1:])
        return matrices if node.attribute("axis") in (None, *last_axis) and not has_weights else None
    match node.domain, node.op_type:
        case "", "MatMul" | "MatMulInteger":
            has_zero_point_by_row = any(ranks[2:3])
            return [0] if 1 in matrices and not has_zero_point_by_row else None
        case "com.microsoft", "MatMulNBits":
            return [0]
        case "", "ReduceMean" if node.attribute("keepdims"):
            return [0] if node.ints("axes", 1) in [[axis] for axis in last_axis] else None
    return None


def last_row_region(editor: Editor, output: int) -> dict[Node, list[int]]:
    """Returns the nodes of whose results only the last row is needed, last first, with their row inputs."""
    region: dict[Node, list[int]] = {}
    result = editor.outputs[output]
    if result.rank != 3 or editor.outputs.count(result) != 1:
        return region

    def needs_last_row_only(value: Value) -> bool:
        if value.is_output and value is not result:
            return False
        return all(
            index in region.get(reader, ())
            for reader in value.consumers
            for index, operand in enumerate(reader.inputs)
            if operand is value
        )

    for node in editor.nodes(reverse=True):
        if all(map(needs_last_row_only, node.outputs)) and (inputs := _row_inputs(node)):
            region[node] = inputs
    return region


def cut_to_last_row(editor: Editor, region: dict[Node, list[int]]) -> None:
    # A symbolic number of rows becomes 1, or stays 0. Equal ones stay equal, which fusions rely on.
    shortened: dict[Dim, Dim] = {}
    last_rows: dict[Value, Value] = {}

    def assume_one_row(value: Value, whole: Value) -> None:
        if whole.shape is not None and len(whole.shape) >= 2:
            *outer, rows, width = whole.shape
            rows = min(rows, 1) if isinstance(rows, int) else shortened.setdefault(rows, Symbolic.fresh())
            editor.assume(value, (*outer, rows, width))

    def last_row(value: Value) -> Value:
        if value.producer in region or (value.shape or ())[-2] == 1:
            return value
        if value not in last_rows:
            last_rows[value] = editor.op("Slice", value, *(np.array([x], np.int64) for x in _LAST_ROW))
            assume_one_row(last_rows[value], value)
        return last_rows[value]

    # The nodes are rewired, not replaced, so that they keep their names and whatever kernels are theirs.
    for node in reversed(region):
        inputs = list(node.inputs)
        for index in region[node]:
            inputs[index] = last_row(node.input(index))
        editor.rewire(node, inputs)
        for value in node.outputs:
            assume_one_row(value, value)


def last_position(output: int) -> Rewrite:
    """The output stays whole if its last node does not work row by row."""

    def apply(editor: Editor) -> None:
        if not editor.is_subgraph:
            cut_to_last_row(editor, last_row_region(editor, output))

    # It follows the first simplification, and precedes any fusion that would hide what a node does.
    return Rewrite("last_position", apply, Phase.SIMPLIFY)
