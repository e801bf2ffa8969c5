"""The rewrite that computes an output for its last position only: index -1 of its last axis but one."""

from __future__ import annotations

import numpy as np

from .._graph import Dim, Graph, Node, Symbolic, Value
from .._rewrite import Editor, Rewrite

_ORDER = 101  # after the first simplification, and before any plugin's fusion hides what a node does
_ELEMENT_WISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "Clip", "Cast", "Identity", "Abs", "Neg"),
    *("Erf", "Exp", "Gelu", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Swish", "Tanh"),
    *(f"com.microsoft:{name}" for name in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu")),
}
_ALONG_AXIS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_SKIP_NORMS = ("com.microsoft:SkipLayerNormalization", "com.microsoft:SkipSimplifiedLayerNormalization")


def _row_inputs(node: Node) -> list[int] | None:
    """The inputs whose last row gives the node's last row; None unless it works row by row."""
    name = f"{node.domain}:{node.op_type}" if node.domain else node.op_type
    ranks = [value.rank if value else 0 for value in node.inputs]
    if not ranks or None in ranks or "broadcast" in node.attributes:
        return None
    matrices = [index for index, rank in enumerate(ranks) if (rank or 0) >= 2]
    last = (-1, (ranks[0] or 0) - 1)
    if name in _ELEMENT_WISE:
        return matrices
    if name in ("MatMul", "MatMulInteger"):
        return [0] if matrices[:2] == [0, 1] and not any(ranks[2:3]) else None
    if name == "com.microsoft:MatMulNBits":
        return [0] if 0 in matrices else None
    if name in _SKIP_NORMS:
        return matrices if matrices == [0, 1] else None
    if name in _ALONG_AXIS or (name in ("Softmax", "LogSoftmax") and node.opset >= 13):
        return matrices if matrices == [0] and node.attributes.get("axis", -1) in last else None
    if name == "ReduceMean" and node.attributes.get("keepdims", 1):
        return matrices if matrices == [0] and node.ints("axes", 1) in ([last[0]], [last[1]]) else None
    return None


def _region(nodes: list[Node], result: Value) -> dict[Node, list[int]]:
    """The nodes of whose results nothing but the last row is needed, with their `_row_inputs`."""
    region: dict[Node, list[int]] = {}

    def only_last(value: Value) -> bool:
        return (value is result or not value.is_output) and all(
            reader in region and all(i in region[reader] for i, v in enumerate(reader.inputs) if v is value)
            for reader in value.consumers
        )

    for node in reversed(nodes):
        if all(map(only_last, node.outputs)) and (inputs := _row_inputs(node)):
            region[node] = inputs
    return region


def last_position(graph: Graph, output: int) -> Rewrite:
    """The output stays whole if its last node does not work row by row."""

    def apply(editor: Editor) -> None:
        if editor._graph is not graph or graph.outputs[output].rank != 3:
            return
        region = _region(list(editor.nodes()), graph.outputs[output])
        lengths: dict[Dim, Dim] = {}
        cut: dict[Value, Value] = {}

        def shorten(value: Value) -> None:
            if value.shape is not None and len(value.shape) >= 2:
                *outer, rows, width = value.shape
                rows = min(rows, 1) if isinstance(rows, int) else lengths.setdefault(rows, Symbolic.fresh())
                value.shape = (*outer, rows, width)

        def last_row(value: Value, position: int) -> Value:
            if value.producer in region or (value.shape or ())[-2] == 1:
                return value
            if value not in cut:
                bounds = (np.array([bound], np.int64) for bound in (-1, np.iinfo(np.int64).max, -2))
                row = cut[value] = editor.op("Slice", value, *bounds)
                row.shape = value.shape
                shorten(row)
                if row.producer:
                    graph.add(row.producer, position)
            return cut[value]

        # The nodes are changed in place, so that they keep their names and whatever kernels are theirs.
        for node in reversed(region):
            inputs = [
                last_row(v, node.position) if v and i in region[node] else v
                for i, v in enumerate(node.inputs)
            ]
            graph.remove(node)
            node.inputs = inputs
            graph.add(node, node.position)
            for value in node.outputs:
                shorten(value)
        graph.sort()

    return Rewrite("last_position", apply, _ORDER)
