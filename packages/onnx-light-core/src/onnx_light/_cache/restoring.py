"""Makes a plan of what `storing.py` has written, without parsing, rewriting or packing."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.dtypes import Array, DType
from .._choose.choice import Choice
from .._graph import Dim, Graph, Node, Symbolic, Trait, Value, ValueType
from .._native import Prepared, offer
from .._plan.builder import Builder, Interface
from .._plan.plan import Plan
from .._plan.shared_weights import Packed
from .entry import Entry, Uncacheable

if TYPE_CHECKING:
    from .._choose.chooser import Chooser
    from .._infer import Inference


def _tuple(items: list[Any] | None) -> tuple[Any, ...] | None:
    return None if items is None else tuple(items)


def _value_type(kind: str, dtype: int, shape: list[Any] | None, element: list[Any] | None) -> ValueType:
    return ValueType(kind, DType(dtype), _tuple(shape), _value_type(*element) if element else None)


def _value_types(described: list[Any]) -> list[tuple[str, ValueType]]:
    return [(name, _value_type(*fields)) for name, fields in described]


def _interface(described: dict[str, Any]) -> Interface:
    return Interface(**described)._replace(
        inputs=dict(_value_types(described["inputs"])),
        defaulted=dict(_value_types(described["defaulted"])),
        outputs=_value_types(described["outputs"]),
    )


def _symbolic(terms: list[Any]) -> Symbolic:
    return Symbolic(frozenset((tuple(symbols), coefficient) for symbols, coefficient in terms))


def _dim(described: int | list[Any]) -> Dim:
    return described if isinstance(described, int) else _symbolic(described)


class _Restorer:
    """It reads the graph, and then stands in for the chooser and the shared weights of a usual build."""

    def __init__(self, entry: Entry, builder: Builder) -> None:
        self._entry = entry
        self._builder = builder
        shapes = entry.manifest["shapes"]
        self._shapes = [None if shape is None else tuple(map(_dim, shape)) for shape in shapes]
        self._choices: dict[Node, list[Any]] = {}
        self._zeros = np.zeros(0, np.uint8)

    def graph(self, described: dict[str, Any]) -> Graph:
        values = [self._value(*fields) for fields in described["values"]]
        graph = Graph()
        graph.inputs = [values[number] for number in described["inputs"]]
        graph.captured = {position: values[number] for position, number in described["captured"]}
        graph.set_outputs(values[number] for number in described["outputs"])
        graph.declared_shapes = list(map(_tuple, described["declared_shapes"]))
        graph.empty_shapes = described["empty_shapes"] and list(map(_tuple, described["empty_shapes"]))
        for position, (inputs, outputs, fields, choice) in enumerate(described["nodes"]):
            name, domain, op_type, opset, attributes, captures, traits, sources, notes = fields
            node = Node(
                name,
                domain,
                op_type,
                opset,
                [None if number is None else values[number] for number in inputs],
                [values[number] for number in outputs],
                {key: self._item(item) if type(item) is dict else item for key, item in attributes.items()},
            )
            node.captures, node.traits = captures, Trait(traits)
            node.sources, node.notes = tuple(sources), tuple(notes)
            graph.add(node, position)
            self._choices[node] = choice
        return graph

    def _value(self, name: str, dtype: int, shape: int, contents: bool | dict[str, Any]) -> Value:
        value = Value(name, DType(dtype), self._shapes[shape])
        if contents is True:
            value.constant = self._stand_in(value.dtype, value.shape)
        elif contents:
            value.constant = self._item(contents)
        return value

    def _stand_in(self, dtype: DType, shape: Any) -> Array:
        """Returns an array for a constant that is packed already. Nothing reads it, so it takes no memory."""
        size = math.prod(shape) * dtype.numpy.itemsize
        if size > len(self._zeros):
            self._zeros = np.zeros(size, np.uint8)
        return self._zeros[:size].view(dtype.numpy).reshape(shape)

    def _item(self, described: dict[str, Any]) -> Any:
        if "blob" in described:
            return self._entry.array(described["blob"], DType(described["dtype"]), described["shape"])
        if "strings" in described:
            return Value.of(np.array(described["strings"], object).reshape(described["shape"])).constant
        if "list" in described:
            return [self._item(item) if type(item) is dict else item for item in described["list"]]
        if "float" in described:
            return struct.unpack("<d", bytes.fromhex(described["float"]))[0]
        return self.graph(described["graph"])

    def choose(self, node: Node) -> Choice:
        library, place, declined, tuning, kept = self._choices[node]
        if place is None:
            return self._choose_in_python(node, library)._replace(declined=tuple(declined))
        catalog = self._builder.registry.library(library).kernel_catalog
        kernel = catalog.ready_of((node.domain, node.op_type))[place]
        node.tuning = tuning
        target = kernel.target  # It is a function for the core's kernels of control flow.
        prepared = target(node) if callable(target) else offer(target, node, tuning.values())
        if isinstance(prepared, str):
            raise Uncacheable(f"{kernel.name} now declines {node}: {prepared}")
        if isinstance(prepared, Prepared) and kept:
            prepared.restore([self._entry.array(blob) for blob in kept])
        return Choice(kernel, prepared, tuple(declined), tuning)

    @functools.cached_property
    def _chooser(self) -> tuple[Chooser, Inference]:
        from .._plan.build import new_chooser

        return new_chooser(self._builder)

    def _choose_in_python(self, node: Node, library: str) -> Choice:
        """A kernel in Python is set up as in any build, for which it needs its operator's record."""
        chooser, inference = self._chooser
        inference.recall(node)
        with self._builder.computing():
            choice = chooser.choose(node)
        if choice.kernel.library != library or choice.kernel.native:
            raise Uncacheable(f"{node} now goes to {choice.kernel.name}")
        return choice

    def settled(self, array: Array) -> Array:
        return array

    def packed(self, choice: Choice, node: Node, pack: Callable[[], Packed]) -> Packed:
        return pack()


def restore(entry: Entry, builder: Builder) -> tuple[Plan, Interface]:
    manifest, restorer = entry.manifest, _Restorer(entry, builder)
    interface = _interface(manifest["interface"])
    plan = Plan(
        restorer.graph(manifest["graph"]),
        restorer,
        builder.resources,
        restorer,
        interface.inputs,
        frozenset(interface.defaulted),
        list(map(_symbolic, manifest["nonzero"])),
    )
    plan.watch(entry.files)
    return plan, interface
