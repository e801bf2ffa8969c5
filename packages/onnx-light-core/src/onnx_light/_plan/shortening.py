"""Makes the plan for the last position out of the whole one, whose kernels and weights it takes over."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from .._base.dtypes import Array
from .._choose.choice import Choice
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, Value
from .._infer import Inference
from .._native import Prepared, offer
from .._rewrite import Allowance, Context, Editor
from .builder import Builder
from .last_position import cut_to_last_row, is_product, last_row_region
from .plan import Plan
from .shared_weights import Packed


class _Copy:
    """A copy of a plan's graph. It stands in for the chooser and the shared weights of a usual build."""

    def __init__(self, plan: Plan, slicing: Kernel) -> None:
        self._plan = plan
        self._slicing = slicing
        self._values: dict[Value, Value] = {}
        self.choices: dict[Node, Choice] = {}
        self._packed: dict[Node, Packed] = {}
        self.graph = Graph()
        self.graph.inputs = list(map(self._value, plan.inputs))
        for position, (node, choice) in enumerate(zip(plan.nodes, plan.choices, strict=True)):
            self._add(node, choice, position)
        self.graph.set_outputs(map(self._value, plan.outputs))

    def _value(self, value: Value) -> Value:
        if value not in self._values:
            twin = self._values[value] = Value(value.name, value.dtype, value.shape)
            twin.constant = value.constant
        return self._values[value]

    def _add(self, node: Node, choice: Choice, position: int) -> None:
        twin = copy.copy(node)
        twin.inputs = [value and self._value(value) for value in node.inputs]
        twin.outputs = list(map(self._value, node.outputs))
        for value in twin.outputs:
            value.producer = twin
        self.choices[twin] = choice
        if isinstance(choice.prepared, Prepared):
            packed = self._packed[twin] = self._plan.packed.get(node) or Packed(choice.prepared, ())
            for value in map(twin.input, packed.released):
                if value.constant is None:  # Only its packed form is left, but it still counts as a constant.
                    value.constant = np.broadcast_to(np.zeros((), value.dtype.numpy), cast(Any, value.shape))
        self.graph.add(twin, position)

    def choose(self, node: Node) -> Choice:
        if node in self.choices:
            return self.choices[node]
        return Choice(self._slicing, cast(Prepared, offer(self._slicing.target, node, ())), (), {})

    def settled(self, array: Array) -> Array:
        return array

    def packed(self, choice: Choice, node: Node, pack: Callable[[], Packed]) -> Packed:
        return self._packed.get(node) or pack()


def shortened(plan: Plan, builder: Builder, output: int) -> Plan | None:
    """Returns None where a build from the model may spare more, since fusions hide what their nodes do."""
    slicing = builder.registry.builtin.kernel_catalog.ready_of(("", "Slice"))[0]
    copied = _Copy(plan, slicing)
    # The cut needs no kernel's consent, and states the shapes itself.
    context = Context(Inference(lambda operator: None), cast(Any, None), Allowance(0))
    editor = Editor(copied.graph, context, BUILTIN, "last_position")
    region = last_row_region(editor, output)
    # A native kernel takes shapes as hints, whereas a Python step is held to them.
    if not any(map(is_product, region)) or not all(copied.choices[node].kernel.native for node in region):
        return None
    cut_to_last_row(editor, region)
    copied.graph.sort()
    result = Plan(
        copied.graph, copied, builder.resources, copied, plan.declared, plan.defaulted, plan.nonzero
    )
    result.watch(plan.watched)
    return result
