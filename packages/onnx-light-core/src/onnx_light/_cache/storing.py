"""Turns a plan into a manifest and blobs. `restoring.py` reads what this writes."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np

from .._base.dtypes import Array, DType
from .._choose.choice import Choice
from .._contract.kernel import Kernel
from .._graph import Dim, Node, Shape, Value
from .._graph.graph import SMALL
from .._native import Prepared
from .._plan.builder import Interface
from .._plan.plan import Plan
from .._plan.shared_weights import Packed, Weights
from .._plugins.registry import Registry
from .entry import EntryWriter, Uncacheable

_PLAIN = (int, float, str, bool)


class RememberingWeights:
    """It notes the constants that a plan drops after packing, and keeps those that restoring will need."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.constants: dict[Value, Array | None] = {}

    def settled(self, array: Array) -> Array:
        return self._weights.settled(array)

    def packed(self, choice: Choice, node: Node, pack: Callable[[], Packed]) -> Packed:
        packed = self._weights.packed(choice, node, pack)
        for value in node.inputs:
            if value is None or value.constant is None:
                continue
            if packed.prepared.restores and value.constant.nbytes > SMALL:
                self.constants.setdefault(value, None)
            else:
                self.constants[value] = value.constant
        return packed


def describe_interface(interface: Interface) -> dict[str, Any]:
    return {
        **interface._asdict(),
        "inputs": [(name, astuple(kind)) for name, kind in interface.inputs.items()],
        "defaulted": [(name, astuple(kind)) for name, kind in interface.defaulted.items()],
        "outputs": [(name, astuple(kind)) for name, kind in interface.outputs],
    }


def _dim(dim: Dim) -> object:
    return int(dim) if isinstance(dim, int | np.integer) else sorted(dim.terms)


class PlanDescriber:
    def __init__(self, writer: EntryWriter, registry: Registry, constants: dict[Value, Array | None]) -> None:
        self._writer = writer
        self._registry = registry
        self._constants = constants
        self._shapes: dict[Shape | None, int] = {None: 0}

    def describe(self, plan: Plan) -> dict[str, Any]:
        graph = self._graph(plan)
        return {
            "graph": graph,
            "nonzero": [_dim(size) for size in plan.nonzero],
            "shapes": [None if shape is None else list(map(_dim, shape)) for shape in self._shapes],
        }

    def _graph(self, plan: Plan) -> dict[str, Any]:
        numbers: dict[Value, int] = {}

        def number(value: Value | None) -> int | None:
            return None if value is None else numbers.setdefault(value, len(numbers))

        graph = plan.graph
        described = {
            "inputs": list(map(number, graph.inputs)),
            "captured": [(position, number(value)) for position, value in graph.captured.items()],
            "outputs": list(map(number, graph.outputs)),
            "declared_shapes": graph.declared_shapes,
            "empty_shapes": graph.empty_shapes,
            "nodes": [
                (list(map(number, node.inputs)), list(map(number, node.outputs)), *self._node(node, choice))
                for node, choice in zip(plan.nodes, plan.choices, strict=True)
            ],
        }
        return {**described, "values": list(map(self._value, numbers))}

    def _value(self, value: Value) -> object:
        constant = self._constants.get(value) if value.constant is None else value.constant
        # True stands for a constant that is only ever packed.
        contents = value in self._constants if constant is None else self._array(constant)
        return value.name, int(value.dtype), self._shapes.setdefault(value.shape, len(self._shapes)), contents

    def _array(self, array: Array) -> dict[str, Any]:
        dtype = DType.of(array.dtype)
        if dtype == DType.STRING and all(type(item) is str for item in array.flat):
            return {"strings": array.ravel().tolist(), "shape": array.shape}
        if dtype in (DType.UNDEFINED, DType.STRING) or not array.dtype.isnative:
            raise Uncacheable(f"it holds an array of {array.dtype}")
        return {"blob": self._writer.add_array(array), "dtype": int(dtype), "shape": array.shape}

    def _node(self, node: Node, choice: Choice) -> tuple[object, object]:
        attributes = {name: self._attribute(node, name, item) for name, item in node.attributes.items()}
        fields = node.name, node.domain, node.op_type, node.opset, attributes
        prepared = choice.prepared
        restores = isinstance(prepared, Prepared) and prepared.restores
        kept = list(map(self._writer.add, prepared.kept())) if restores else []  # type: ignore[union-attr]
        return (
            (*fields, node.captures, node.traits.value, node.sources, node.notes),
            (choice.kernel.library, self._place(choice.kernel), choice.declined, choice.tuning, kept),
        )

    def _place(self, kernel: Kernel) -> int | None:
        """Returns where a native kernel stands among its library's for the operator, or else None."""
        if not kernel.native:
            return None
        catalog = self._registry.library(kernel.library).kernel_catalog
        return catalog.ready_of((kernel.domain, kernel.op_type)).index(kernel)

    def _attribute(self, node: Node, name: str, item: object) -> object:
        if type(item) is float and item != item:  # JSON has only one NaN.
            return {"float": struct.pack("<d", item).hex()}
        if type(item) in _PLAIN:
            return item
        if isinstance(item, DType):
            return int(item)
        if type(item) is list:
            items = [self._attribute(node, name, each) for each in item]
            return items if all(type(each) in _PLAIN for each in items) else {"list": items}
        if type(item) is np.ndarray:
            return self._array(item)
        if isinstance(item, Plan):
            return {"graph": self._graph(item)}
        raise Uncacheable(f"the attribute {name!r} of {node} is a {type(item).__name__}")
