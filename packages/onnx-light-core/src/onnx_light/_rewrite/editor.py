"""The one way that a rewrite changes a graph."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._base.dtypes import Array
from .._base.errors import ModelError
from .._graph import Dim, Graph, Node, Value, canonical_domain
from .._graph.graph import in_running_order, position_of
from .._infer import Inference

OPSET = 21  # of the standard nodes that rewrites make, whatever the model's
_LOOK_BACK = 256  # no pattern covers more nodes
_MOST_SOURCES = 512  # a chain that merges node by node would copy its names again at each step


class Kernels(Protocol):
    """What rewriting needs to know about the session's kernels."""

    def accepts(self, node: Node) -> bool:
        """Whether one takes the node, the last resort aside."""

    def guard(self, node: Node, library: str) -> str | None:
        """The name of a kernel that takes the node and that this library's rewrites may not displace."""

    def evaluate(self, node: Node) -> Sequence[Any] | None:
        """The outputs of a node whose inputs are all constant; None if they cannot be had now."""


@dataclass
class Allowance:
    """What is left of the limits, for all graphs and passes of one plan."""

    folded_bytes: int


_PLAIN = frozenset([int, float, str])


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(value) if _PLAIN.issuperset(map(type, value)) else [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


class Editor:
    """Build new nodes with `op`, then `replace` old values with theirs. Until then the graph is unchanged."""

    def __init__(
        self,
        graph: Graph,
        inference: Inference,
        kernels: Kernels,
        allowance: Allowance,
        precision: str,
        library: str,
        rewrite: str,
    ) -> None:
        self.precision = precision
        """The session's: "float32", or "bfloat16" if the user allows it."""
        self._graph = graph
        self._inference = inference
        self._kernels = kernels
        self._allowance = allowance
        self._library = library
        self._rewrite = rewrite
        self._current: Node | None = None
        self._changed = False

    def nodes(self, op_types: Container[str] | None = None, *, reverse: bool = False) -> Iterator[Node]:
        """Yields the nodes in running order, without those that are added or removed on the way."""
        self._tidy()
        nodes = [node for node in self._graph.nodes if op_types is None or node.op_type in op_types]
        for node in reversed(nodes) if reverse else nodes:
            if node in self._graph.nodes:
                self._current = node
                yield node

    def op(
        self,
        op_type: str,
        /,
        *inputs: Value | Array | np.generic | None,
        domain: str = "",
        opset: int | None = None,
        outputs: int = 1,
        **attributes: Any,
    ) -> Value:
        """The first output of a new node; its `producer` has the others. Arrays become constants."""
        return self._new_node(canonical_domain(domain), op_type, opset, inputs, outputs, attributes).outputs[
            0
        ]

    def like(self, node: Node, /, *inputs: Value | Array | np.generic | None, **attributes: Any) -> Value:
        """As `op`, for a copy of a node with other inputs and some other attributes."""
        merged = node.attributes | attributes
        copy = self._new_node(node.domain, node.op_type, node.opset, inputs, len(node.outputs), merged)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.name = old.name and new.name  # an omitted output stays omitted
        return copy.outputs[0]

    def expand(self, node: Node) -> Sequence[Value] | None:
        """New standard nodes that compute this node's outputs, if its schema tells how."""
        schema = self._inference.schemas.get((node.domain, node.op_type))
        try:
            return schema.expand(node, self.op) if schema and schema.expand else None
        except ModelError:  # the node is malformed, which its own kernel reports best
            return None

    def assume(self, value: Value, shape: Sequence[Dim]) -> None:
        """States the shape of a new value, where the rewrite knows it better than inference does."""
        value.shape = tuple(shape)

    def may_remove(self, node: Node) -> bool:
        """False if the node has a kernel that must run; `explain()` then names this rewrite as displaced."""
        if guard := self._kernels.guard(node, self._library):
            note = f"{guard} displaced the rewrite {self._rewrite!r} of {self._library}"
            node.notes += (note,) * (note not in node.notes)
        return not guard

    def replace(self, old: Value | Sequence[Value], new: Value | Sequence[Value]) -> bool:
        """Makes all that reads the old values read the new ones, and drops the nodes left unused.

        It changes nothing and returns False if no kernel accepts a new node, or if a node that is bypassed
        has a kernel that must run.
        """
        olds = [old] if isinstance(old, Value) else old
        news = [new] if isinstance(new, Value) else list(new)
        pairs, roots = [], []
        for before, after in zip(olds, news, strict=True):
            if before.dtype and after.dtype and before.dtype != after.dtype:
                return False
            if before is not after:
                pairs.append((before, after))
                roots += [before.producer] if before.producer else []
        graph, added = self._graph, self._unattached(news)
        if (
            not roots
            or not all(map(self._kernels.accepts, added))
            or not self._may_bypass(roots, news, added)
        ):
            return False

        for before, after in pairs:
            if after.producer in added:
                after.name, after.dtype = before.name, after.dtype or before.dtype
                after.shape = after.shape if before.shape is None else before.shape
                after.elements = before.elements
            graph.redirect(before, after)
        position = min(map(position_of, roots))
        for node in added:
            graph.add(node, position)
        removed = sorted(graph.prune(roots), key=position_of)
        graph.prune(added)  # those that only stand for an output that nothing reads
        if added := [node for node in added if node in graph.nodes]:
            self._credit(added, removed or roots)
        self._changed = True
        return True

    def _new_node(
        self,
        domain: str,
        op_type: str,
        opset: int | None,
        inputs: Sequence[Any],
        outputs: int,
        attributes: Mapping[str, Any],
    ) -> Node:
        values = [item if item is None or isinstance(item, Value) else Value.of(item) for item in inputs]
        while values and values[-1] is None:
            values.pop()
        name = f"{self._current.name if self._current else self._rewrite}/{op_type}"
        node = Node(
            name,
            domain,
            op_type,
            opset or (1 if domain else OPSET),
            values,
            [Value(f"{name}:{index}") for index in range(outputs)],
            {key: _plain(value) for key, value in attributes.items() if value is not None},
        )
        node.sources = ()
        self._inference.infer(node)
        return node

    def _unattached(self, values: Sequence[Value]) -> list[Node]:
        found: dict[Node, None] = {}
        pending: list[Value | None] = list(values)
        while pending:
            value = pending.pop()
            node = value and value.producer
            if node and node not in self._graph.nodes and node not in found:
                found[node] = None
                pending += node.inputs
        return in_running_order(list(found)) if len(found) > 1 else list(found)

    def _may_bypass(self, roots: list[Node], news: list[Value], added: list[Node]) -> bool:
        """Checks the nodes between the old values and those that the new ones are made from."""
        boundary: set[Value | None] = set(news)
        for node in added:
            boundary.update(node.inputs)
        covered, pending = set(roots), list(dict.fromkeys(roots))
        allowed = True
        while pending and len(covered) < _LOOK_BACK:
            node = pending.pop()
            allowed &= self.may_remove(node)
            if node.op_type in ("Shape", "Size"):
                continue
            for value in node.inputs:
                before = (
                    value.producer if value and value not in boundary and value.elements is None else None
                )
                if before and before not in covered:
                    covered.add(before)
                    pending.append(before)
        return allowed

    def _credit(self, added: list[Node], replaced: list[Node]) -> None:
        """The node that does the work takes over the names of the model's nodes."""
        heir = added[0]
        if len(added) > 1:
            kinds = {(node.domain, node.op_type) for node in replaced if node.sources} - {("", "Transpose")}
            heir = max(reversed(added), key=lambda n: (bool(n.domain), (n.domain, n.op_type) in kinds))
        sources: list[str] = []
        notes: list[str] = []
        for node in replaced:
            sources += node.sources
            notes += node.notes
        heir.sources = tuple(dict.fromkeys(sources))[:_MOST_SOURCES]
        heir.notes = tuple(dict.fromkeys(notes))
        heir.name = heir.sources[0] if heir.sources else heir.name

    def _tidy(self) -> None:
        if self._changed:
            self._graph.sort()
            self._changed = False
