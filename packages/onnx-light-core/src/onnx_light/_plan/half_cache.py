"""Makes a float32 model take and give its cache as float16."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from .._base.dtypes import DType
from .._graph import Node, Value

if TYPE_CHECKING:
    from .._load.model import LoadedModel

_CAST_OPSET = 21


def _cast(x: Value, dtype: DType) -> Node:
    name = f"{x.name}/Cast"
    node = Node(name, "", "Cast", _CAST_OPSET, [x], [Value(name)], {"to": int(dtype)})
    node.sources = ()
    return node


def store_as_float16(model: LoadedModel, pairs: Iterable[tuple[str, int]]) -> None:
    """Each pair is an input and the position of the output that feeds it.

    Whatever reads that output sees it rounded too, as later runs will. A plugin can fuse the Casts away.
    """
    graph = model.graph
    for name, position in pairs:
        index = list(model.inputs).index(name)
        past, present = graph.inputs[index], graph.outputs[position]
        model.inputs[name] = replace(model.inputs[name], dtype=DType.FLOAT16)
        graph.inputs[index] = Value(name, DType.FLOAT16, past.shape)
        reading, rounding = _cast(graph.inputs[index], DType.FLOAT), _cast(present, DType.FLOAT16)
        widening = _cast(rounding.outputs[0], DType.FLOAT)
        last = len(graph.nodes)
        graph.redirect(present, widening.outputs[0])
        graph.set_outputs([*graph.outputs[:position], rounding.outputs[0], *graph.outputs[position + 1 :]])
        graph.add(reading, -1)
        graph.add(rounding, last)
        graph.add(widening, last)
        graph.redirect(past, reading.outputs[0])
    graph.sort()
