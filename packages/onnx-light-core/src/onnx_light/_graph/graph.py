"""Values, nodes and graphs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._base.dtypes import Array, DType, dense
from .._base.errors import ModelError
from .definitions import NO_DEFAULTS, onnx_defaults
from .dims import Dim, Shape
from .traits import Trait

SMALL = 16384  # Native kernels see constants of up to this many bytes while they are chosen.
position_of = operator.attrgetter("position")


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class Value:
    """An edge of the graph, with what is known of it before the model runs. Plugins only read it."""

    __slots__ = ("constant", "dtype", "elements", "is_output", "name", "producer", "readers", "shape")

    def __init__(self, name: str, dtype: DType = DType.UNDEFINED, shape: Shape | None = None) -> None:
        self.name = name
        self.dtype = dtype
        """It is UNDEFINED if the type is unknown."""
        self.shape = shape
        """Sizes and symbolic dimensions, or None if the rank is unknown."""
        self.constant: Array | None = None
        """Its contents, if they are the same in every run."""
        self.producer: Node | None = None
        """The node that computes it, or None for an input or a weight."""
        self.readers: dict[Node, None] = {}
        """The graph keeps this up to date. `consumers` is a copy that is safe to iterate while editing."""
        self.is_output = False
        self.elements: tuple[Dim | None, ...] | None = None
        """The contents of a short integer tensor made from shapes; None stands for an unknown entry."""

    @classmethod
    def of(cls, array: Array | np.generic, name: str = "") -> Value:
        """Returns a constant that holds the array."""
        array = np.asarray(array)
        value = cls(name, DType.of(array.dtype), array.shape)
        value.constant = (dense(array) if array.nbytes <= SMALL else array).view()
        value.constant.flags.writeable = False
        return value

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read it."""
        return list(self.readers)

    @property
    def uses(self) -> int:
        """How many nodes read it, plus one if it is an output of the graph."""
        return len(self.readers) + self.is_output

    def mark_changed(self) -> None:
        """Notes that more is known of it, so that its readers are inferred again."""
        for reader in self.readers:
            reader.is_inferred = False

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.dtype.name}, {self.shape})"


class Node:
    """One use of an operator. Plugins only read it."""

    __slots__ = (
        "attributes",
        "body",
        "captures",
        "defaults",
        "domain",
        "inputs",
        "is_inferred",
        "name",
        "notes",
        "op_type",
        "opset",
        "outputs",
        "position",
        "sources",
        "traits",
        "tuning",
    )

    def __init__(
        self,
        name: str,
        domain: str,
        op_type: str,
        opset: int,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
        attributes: dict[str, Any],
    ) -> None:
        self.name = name
        self.domain = domain
        """It is empty for ai.onnx."""
        self.op_type = op_type
        self.opset = opset
        self.inputs = list(inputs)
        """None stands for an omitted input."""
        self.outputs = list(outputs)
        """An omitted output has an empty name."""
        self.attributes = attributes
        """It has only those that the model sets. `attribute` also knows the defaults."""
        self.defaults = NO_DEFAULTS
        """Those of the operator's schema, where ONNX states none. Inference sets them."""
        self.traits = Trait.NONE
        """The traits in the operator's schema. Inference sets them."""
        self.is_inferred = False
        """Whether inference has seen its inputs as they are now, so that it could add nothing."""
        self.captures = 0
        """How many of the last inputs are outer values that its subgraphs read."""
        self.tuning: dict[str, int] = {}
        """The active parameter values of the kernel that is being set up for it."""
        self.position = 0
        self.sources: tuple[str, ...] = (name,)
        """The names of the model's nodes that it stands for."""
        self.notes: tuple[str, ...] = ()
        """What `explain()` adds to the reason for its step."""
        self.body: Callable[[], tuple[list[Node], list[Value]]] | None = None
        """For a call of a function, it returns the nodes that compute the call, and their results."""
        for output in self.outputs:
            output.producer = self

    def input(self, index: int) -> Value:
        """Returns an input that must be there."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise ValueError(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        """Returns an input, or None if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str) -> Any:
        """Returns the attribute's value, or else the operator's default for it, or else None."""
        if name in self.attributes:
            return self.attributes[name]
        default = onnx_defaults(self.domain, self.op_type, self.opset).get(name)
        return self.defaults.get(name) if default is None else default

    def ints(self, attribute: str, index: int) -> list[int] | None:
        """Returns the integers in this attribute or input: [] if both are absent, None if not constant."""
        if attribute in self.attributes:
            return [int(item) for item in self.attributes[attribute]]
        value = self.optional(index)
        if value is None:
            return []
        return None if value.constant is None else [int(item) for item in value.constant.ravel()]

    def subgraphs(self) -> list[Graph]:
        if Graph not in map(type, self.attributes.values()):
            return []
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def __repr__(self) -> str:
        operator = f"{self.domain}:{self.op_type}" if self.domain else self.op_type
        return f"node {self.name!r} ({operator})"


class Graph:
    """Nodes that are in running order after `sort`. A subgraph gets outer values through `captured`."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.captured: dict[int, Value] = {}
        """The outer values that it reads, by their place among the captures of the node that holds it."""
        self.declared_shapes: list[tuple[int | str | None, ...] | None] = []
        """The shapes that a subgraph declares for its outputs. They serve only where it never runs."""
        self.declared_input_shapes: list[tuple[int | str | None, ...] | None] = []
        """The shapes that a subgraph declares for its inputs, which serve the same purpose."""
        self.empty_shapes: list[tuple[int, ...] | None] | None = None
        """In a Loop's body, the shape of one item of each scan output if there is no trip."""
        self.nodes: dict[Node, None] = {}
        self.op_types: set[str] = set()
        """Those of all nodes that it has had, which lets most rewrites pass it over at once."""
        self._is_sorted = True

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        for value in self.outputs:
            value.is_output = False
        self.outputs = list(outputs)
        for value in self.outputs:
            value.is_output = True

    def add(self, node: Node, position: int) -> None:
        node.position, node.is_inferred = position, False
        self.nodes[node] = None
        self.op_types.add(node.op_type)
        self._is_sorted = False
        for value in node.inputs:
            if value is not None:
                value.readers[node] = None

    def remove(self, node: Node) -> None:
        del self.nodes[node]
        for value in node.inputs:
            if value is not None:
                value.readers.pop(node, None)
        # Dead nodes and values form cycles, which would keep weights in memory until the collector runs.
        node.inputs = []

    def redirect(self, old: Value, new: Value) -> None:
        """Makes whatever reads `old` read `new`."""
        if old is new:
            return
        for node in old.readers:
            node.inputs = [new if value is old else value for value in node.inputs]
            node.is_inferred = False
            new.readers[node] = None
        old.readers = {}
        if new.producer is not None:
            self._is_sorted = False
        if old.is_output:
            self.set_outputs([new if value is old else value for value in self.outputs])

    def prune(self, candidates: Iterable[Node]) -> list[Node]:
        """Removes those of these nodes whose outputs nothing reads, then whatever only they read."""
        removed, pending = [], list(candidates)
        while pending:
            node = pending.pop()
            for value in node.outputs:
                if value.readers or value.is_output:
                    break
            else:
                if node in self.nodes:
                    pending += [value.producer for value in node.inputs if value and value.producer]
                    self.remove(node)
                    removed.append(node)
        return removed

    def sort(self, preferred: Sequence[Node] | None = None) -> None:
        """Puts producers before their readers, and otherwise keeps this order or that of the positions."""
        if preferred is None and self._is_sorted:
            return
        ordered = in_running_order(preferred or sorted(self.nodes, key=position_of))
        for position, node in enumerate(ordered):
            node.position = position
        self.nodes = dict.fromkeys(ordered)
        self._is_sorted = True

    def walk(self) -> Iterator[Graph]:
        """Yields this graph and all inside it, outer ones first."""
        yield self
        for node in list(self.nodes):
            for subgraph in node.subgraphs():
                yield from subgraph.walk()


def source(value: Value, *op_types: str) -> Node | None:
    """The node that makes this value, if it is one of these standard operators."""
    node = value.producer
    return node if node and not node.domain and node.op_type in op_types else None


def contents(item: object) -> Hashable:
    """Returns a key for an attribute or a constant, which is equal only for equal contents."""
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    return repr(item)  # It tells 0.0 from -0.0, and 1 from 1.0.


def in_running_order(nodes: Sequence[Node]) -> list[Node]:
    """Returns the nodes in the given order, except that each comes after its producers."""
    waiting, ordered = set(nodes), list[Node]()
    for root in nodes:
        if root not in waiting:
            continue
        for value in root.inputs:
            if value is not None and value.producer in waiting:
                ordered += _after_producers(root, waiting)
                break
        else:
            waiting.remove(root)
            ordered.append(root)
    return ordered


def _after_producers(root: Node, waiting: set[Node]) -> Iterator[Node]:
    """Yields the waiting nodes that `root` depends on and then `root`, and takes them out of `waiting`."""
    stack, visited = [(root, iter(root.inputs))], {root}
    while stack:
        node, inputs = stack[-1]
        before = next((v.producer for v in inputs if v and v.producer in waiting), None)
        if before is None:
            waiting.remove(node)
            yield stack.pop()[0]
        elif before in visited:
            raise ModelError(f"the graph has a cycle through {before}")
        else:
            visited.add(before)
            stack.append((before, iter(before.inputs)))
