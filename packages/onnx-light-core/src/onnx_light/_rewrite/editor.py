"""The one way that a rewrite changes a graph."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._base.dtypes import Array
from .._base.errors import ModelError
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._graph import Dim, Graph, Node, Value, canonical_domain
from .._graph.graph import in_running_order, position_of
from .context import Context, Tally

Input: TypeAlias = Value | Array | np.generic | None

_LOOK_BACK = 256  # No pattern covers more nodes than this.
_MOST_SOURCES = 512  # A chain that merges node by node would otherwise copy all its names at each step.
_PYTHON_TYPES = frozenset([int, float, str])


def _as_attribute(value: Any) -> Any:
    """Turns tuples into lists and NumPy's numbers into Python's, as a loaded attribute has them."""
    if isinstance(value, (list, tuple)):
        if _PYTHON_TYPES.issuperset(map(type, value)):
            return list(value)
        return [_as_attribute(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


class Editor:
    """Build new nodes with `op`, then `replace` old values with theirs. Until then the graph is unchanged."""

    def __init__(
        self, graph: Graph, context: Context, library: str, rewrite: str, *, is_subgraph: bool = False
    ) -> None:
        self.precision = context.precision
        """The session's precision: "float32", or "bfloat16" if the user allows it."""
        self.skip_padding = context.skip_padding
        """Whether outputs may be 0 at masked positions. With None they may not; False skips nothing."""
        self.opset = context.opset
        """The opset of new standard nodes, unless `op` is given another. In a session it is 21."""
        self.allowance = context.allowance
        self.is_subgraph = is_subgraph
        """Whether the graph is the body of an If, a Loop or a Scan."""
        self.current: Node | None = None
        """The node that `nodes` yielded last. New nodes and errors are named after it."""
        self._graph = graph
        self._inference = context.inference
        self._kernels = context.kernels
        self._library = library
        self._rewrite = rewrite
        self._tally = Tally()
        if context.tallies is not None:
            self._tally = context.tallies.setdefault((library, rewrite), self._tally)

    @property
    def inputs(self) -> list[Value]:
        """The graph's inputs, and for a subgraph also the outer values that it reads."""
        return [*self._graph.inputs, *self._graph.captured.values()]

    @property
    def outputs(self) -> list[Value]:
        """The graph's outputs."""
        return list(self._graph.outputs)

    def __contains__(self, node: Node) -> bool:
        return node in self._graph.nodes

    def nodes(self, op_types: Container[str] | None = None, *, reverse: bool = False) -> Iterator[Node]:
        """Yields the nodes in running order, without those that are added or removed on the way."""
        if op_types is not None and not any(map(op_types.__contains__, self._graph.op_types)):
            return
        self._graph.sort()
        nodes = [node for node in self._graph.nodes if op_types is None or node.op_type in op_types]
        for node in reversed(nodes) if reverse else nodes:
            if node in self._graph.nodes:
                self.current = node
                yield node

    def op(
        self,
        op_type: str,
        /,
        *inputs: Input,
        domain: str = "",
        opset: int | None = None,
        outputs: int = 1,
        **attributes: Any,
    ) -> Value:
        """Returns the first output of a new node; its `producer` has the others. Arrays become constants."""
        node = self._new_node(canonical_domain(domain), op_type, opset, inputs, outputs, attributes)
        return node.outputs[0]

    def like(self, node: Node, /, *inputs: Input, **attributes: Any) -> Value:
        """As `op`, for a copy of a node with other inputs and some other attributes."""
        merged = node.attributes | attributes
        copy = self._new_node(node.domain, node.op_type, node.opset, inputs, len(node.outputs), merged)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if not old.name:  # An omitted output stays omitted.
                new.name = ""
        return copy.outputs[0]

    def can_expand(self, node: Node) -> bool:
        """Returns whether the node's schema tells how to spell it out in standard operators."""
        schema = self._inference.schema_of((node.domain, node.op_type))
        return schema is not None and schema.expand is not None

    def expand(self, node: Node) -> Sequence[Value] | None:
        """Returns the node's outputs as computed by new standard nodes, if its schema tells how."""
        schema = self._inference.schema_of((node.domain, node.op_type))
        if schema is None or schema.expand is None or self._inference.unsupported(node):
            return None
        try:
            return schema.expand(node, self.op)
        except (ModelError, ValueError):  # The node is malformed, which its own kernel reports best.
            return None

    def evaluate(self, node: Node) -> Sequence[Any] | None:
        """Returns what a run would compute for a node with constant inputs, or None if that fails."""
        return self._kernels.evaluate(node)

    def infer(self, node: Node) -> None:
        """Infers the node's outputs again, from what is now known of its inputs."""
        before = [(value.dtype, value.shape, value.elements) for value in node.outputs]
        self._inference.infer(node)
        node.is_inferred = not node.captures and not node.subgraphs()  # Its bodies may still change.
        for value, known in zip(node.outputs, before, strict=True):
            if known != (value.dtype, value.shape, value.elements):
                value.mark_changed()
        if node.outputs and node.outputs[0].elements and self._kernels.guard(node, BUILTIN):
            node.outputs[0].elements = None  # A user's kernel decides what it holds.

    def assume(
        self, value: Value, shape: Sequence[Dim], elements: Sequence[Dim | None] | None = None
    ) -> None:
        """States a value's shape, and perhaps its `elements`, where the rewrite knows more than inference."""
        value.shape = tuple(shape)
        value.mark_changed()
        if elements is not None:
            value.elements = tuple(elements)

    def kernel(self, node: Node) -> Kernel | None:
        """Returns the kernel that would get this node, old or new, `onnx.reference` aside."""
        return self._kernels.kernel_for(node)

    def guard(self, node: Node) -> str | None:
        """Returns the name of the node's kernel if that must run, so that the node cannot be replaced."""
        return self._kernels.guard(node, self._library)

    def note(self, node: Node, text: str) -> None:
        """Adds to the reason that `explain()` gives for the node's step."""
        if text not in node.notes:
            node.notes += (text,)

    def may_remove(self, node: Node) -> bool:
        """Returns False if the node has a `guard`; `explain()` then names this rewrite as displaced."""
        if guard := self._kernels.guard(node, self._library):
            self.note(node, f"{guard} displaced the rewrite {self._rewrite!r} of {self._library}")
            self._tally.refuse(f"{guard} must run")
        return not guard

    def replace(self, old: Value | Sequence[Value], new: Value | Sequence[Value]) -> bool:
        """Makes all that reads the old values read the new ones, and drops the nodes left unused.

        It changes nothing and returns False if no kernel accepts a new node, or if a node that is bypassed
        has a kernel that must run.
        """
        old_values = [old] if isinstance(old, Value) else old
        new_values = [new] if isinstance(new, Value) else list(new)
        pairs, roots = [], []
        for before, after in zip(old_values, new_values, strict=True):
            if before.dtype and after.dtype and before.dtype != after.dtype:
                return self._tally.refuse(
                    f"the new value is {after.dtype.name}, and the old {before.dtype.name}"
                )
            if before is not after:
                pairs.append((before, after))
                if before.producer:
                    roots.append(before.producer)
        graph, added = self._graph, self.unattached(new_values)
        if not roots:
            return self._tally.refuse("no node computes the old value, or it is the new one")
        for node in added:
            if not self._kernels.accepts(node):
                return self._tally.refuse(
                    f"no kernel takes the new {node.domain or 'ai.onnx'}:{node.op_type}"
                )
        if not self._may_bypass(roots, new_values, added):
            return False

        self._tally.fired += 1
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
        graph.prune(added)  # Some may only stand for an output that nothing reads.
        if added := [node for node in added if node in graph.nodes]:
            replaced = removed or roots
            _pass_on_names(replaced, _main_node(added, replaced))
        return True

    def merge(self, node: Node, earlier: Node) -> None:
        """Drops a node in favour of an earlier one that computes the same outputs."""
        self._tally.fired += 1
        for old, new in zip(node.outputs, earlier.outputs, strict=True):
            self._graph.redirect(old, new)
        if len(earlier.sources) < _MOST_SOURCES:
            earlier.sources += node.sources
        self._graph.prune([node])

    def rewire(self, node: Node, inputs: Sequence[Value | None]) -> None:
        """Gives a node other inputs. It keeps its name, its kernel, and what is known of its outputs."""
        self._tally.fired += 1
        for new in self.unattached([value for value in inputs if value]):
            self._graph.add(new, node.position)
        producers = [value.producer for value in node.inputs if value and value.producer]
        self._graph.remove(node)
        node.inputs = list(inputs)
        self._graph.add(node, node.position)
        self._graph.prune(producers)

    def inline(self, call: Node, body: Sequence[Node], results: Sequence[Value]) -> None:
        """Puts the nodes of a function's body in place of a call. `results` stand for the call's outputs."""
        for node in body:
            self._graph.add(node, call.position)
        inlined = set(body)
        for output, result in zip(call.outputs, results, strict=True):
            if result.producer in inlined and output.name:
                result.name, result.dtype = output.name, result.dtype or output.dtype
            self._graph.redirect(output, result)
        self._graph.remove(call)

    def inline_subgraph(self, node: Node, attribute: str) -> None:
        """Replaces a node by one run of its subgraph that takes no inputs, such as the branch of an If."""
        self._tally.fired += 1
        subgraph: Graph = node.attributes[attribute]
        first_capture = len(node.inputs) - node.captures
        outer = {inner: node.input(first_capture + position) for position, inner in subgraph.captured.items()}
        results = [outer.get(value, value) for value in subgraph.outputs[: len(node.outputs)]]
        subgraph.set_outputs([])
        for inner, value in outer.items():
            subgraph.redirect(inner, value)
        for result in results:
            if result.producer in subgraph.nodes and node.name not in result.producer.sources:
                result.producer.sources += (node.name,)
        producers = [value.producer for value in node.inputs if value and value.producer]
        self.inline(node, list(subgraph.nodes), results)
        self._graph.prune([*producers, *subgraph.nodes])

    def arrange(self, nodes: Iterable[Node]) -> None:
        """Makes all the graph's nodes run in this order, as far as producers still precede their readers."""
        self._graph.sort(list(nodes))

    def _new_node(
        self,
        domain: str,
        op_type: str,
        opset: int | None,
        inputs: Sequence[Input],
        outputs: int,
        attributes: Mapping[str, Any],
    ) -> Node:
        values = [item if item is None or isinstance(item, Value) else Value.of(item) for item in inputs]
        while values and values[-1] is None:
            values.pop()
        name = f"{self.current.name if self.current else self._rewrite}/{op_type}"
        node = Node(
            name,
            domain,
            op_type,
            opset or (1 if domain else self.opset),
            values,
            [Value(f"{name}:{index}") for index in range(outputs)],
            {key: _as_attribute(value) for key, value in attributes.items() if value is not None},
        )
        node.sources = ()
        self._inference.infer(node)
        return node

    def unattached(self, values: Sequence[Value]) -> list[Node]:
        """Returns the new nodes that these values depend on, in running order."""
        found: dict[Node, None] = {}
        pending: list[Value | None] = list(values)
        while pending:
            value = pending.pop()
            node = value.producer if value else None
            if node and node not in self._graph.nodes and node not in found:
                found[node] = None
                pending += node.inputs
        return in_running_order(list(found)) if len(found) > 1 else list(found)

    def _is_only_moved(self, node: Node, added: list[Node]) -> bool:
        """Returns whether the node's kernel takes any layout, and gets a new node that is like this one."""
        alike = [new for new in added if new.op_type == node.op_type and _types(new) == _types(node)]
        kernel = self._kernels.kernel_for(node) if alike and self.guard(node) else None
        return bool(kernel and kernel.any_layout and any(self.kernel(new) is kernel for new in alike))

    def _may_bypass(self, roots: list[Node], new_values: list[Value], added: list[Node]) -> bool:
        """Checks the nodes between the old values and those that the new ones are made from."""
        boundary: set[Value | None] = set(new_values)
        for node in added:
            boundary.update(node.inputs)
        covered, pending = set(roots), list(dict.fromkeys(roots))
        allowed = True
        while pending and len(covered) < _LOOK_BACK:
            node = pending.pop()
            # It goes on after a refusal, so that each node gets its note.
            allowed &= self._is_only_moved(node, added) or self.may_remove(node)
            if node.op_type in ("Shape", "Size"):
                continue
            for value in node.inputs:
                if value is None or value in boundary or value.elements is not None:
                    continue
                if value.producer and value.producer not in covered:
                    covered.add(value.producer)
                    pending.append(value.producer)
        return allowed


def _types(node: Node) -> list[object]:
    return [value and value.dtype for value in node.inputs]


def _main_node(added: list[Node], replaced: list[Node]) -> Node:
    """Returns the new node that does the work: a plugin's operator, else one like a replaced node."""
    if len(added) == 1:
        return added[0]
    operators = {(node.domain, node.op_type) for node in replaced if node.sources} - {("", "Transpose")}
    return max(
        reversed(added), key=lambda node: (bool(node.domain), (node.domain, node.op_type) in operators)
    )


def _pass_on_names(replaced: list[Node], successor: Node) -> None:
    """Makes `explain()` list the model's nodes that were replaced, and their notes, under the new node."""
    sources: list[str] = []
    notes: list[str] = []
    for node in replaced:
        sources += node.sources
        notes += node.notes
    successor.sources = tuple(dict.fromkeys(sources))[:_MOST_SOURCES]
    successor.notes = tuple(dict.fromkeys(notes))
    if sources:
        successor.name = sources[0]
