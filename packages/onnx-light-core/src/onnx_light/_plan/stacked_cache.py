"""Makes a model take and give the keys and the values of a stacked cache apart, so that each can grow."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._graph import Node, Shape, Value

if TYPE_CHECKING:
    from .._load.model import LoadedModel

_OPSET = 21
_RANK = 5


def is_stacked(shape: tuple[object, ...] | Shape | None) -> bool:
    """Returns whether the shape is that of [keys or values, batch, head, position, feature]."""
    return shape is not None and len(shape) == _RANK and shape[0] == 2


def halves(name: str) -> tuple[str, str]:
    """Returns the names of the inputs that stand for a stacked one."""
    return f"{name}[0]", f"{name}[1]"


def _node(name: str, op_type: str, inputs: list[Value], **attributes: int) -> Node:
    node = Node(name, "", op_type, _OPSET, inputs, [Value(name)], attributes)
    node.sources = ()
    return node


def unstack(model: LoadedModel, pairs: Iterable[tuple[str, int]]) -> None:
    """Each pair is an input and the position of the output that feeds it.

    The keys take that position, and the values follow the last output. The new nodes stack the inputs and
    take the outputs apart, and cancel against those of the model when the graph is simplified.
    """
    graph = model.graph
    for name, position in pairs:
        past = graph.inputs.pop(list(model.inputs).index(name))
        declared, present = model.inputs.pop(name), graph.outputs[position]
        lifted, picked = [], []
        for index, half in enumerate(halves(name)):
            model.inputs[half] = replace(declared, shape=(declared.shape or ())[1:])
            graph.inputs.append(Value(half, past.dtype, (past.shape or ())[1:]))
            first_axis = Value.of(np.zeros(1, np.int64))
            lifted.append(_node(f"{half}/Unsqueeze", "Unsqueeze", [graph.inputs[-1], first_axis]))
            picked.append(_node(f"{present.name}[{index}]", "Gather", [present, Value.of(np.int64(index))]))
        stacking = _node(f"{name}/Concat", "Concat", [node.outputs[0] for node in lifted], axis=0)
        last = len(graph.nodes)
        for node in *lifted, stacking:
            graph.add(node, -1)
        for node in picked:
            graph.add(node, last)
        keys, values = (node.outputs[0] for node in picked)
        graph.set_outputs([*graph.outputs[:position], keys, *graph.outputs[position + 1 :], values])
        graph.redirect(past, stacking.outputs[0])
    graph.sort()
