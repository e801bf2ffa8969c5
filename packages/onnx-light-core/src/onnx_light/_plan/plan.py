"""From a graph with its kernels to the native executor's plan."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from .._base.dtypes import Array, dense
from .._base.errors import KernelError, ModelError, OnnxLightError, describe
from .._base.mapped import evict
from .._choose import Choice, Chooser
from .._choose.python_kernels import as_runtime_value
from .._contract.kernel import Kernel
from .._graph import Graph, Node, Shape, Symbolic, Value, ValueType
from .._native import Plan as NativePlan
from .._native import Prepared, Resources, StepFailed
from .feeds import coerce_feeds, own
from .shared_weights import Packed, SharedWeights

_NO_SLOT = -1
_EVICT_FROM = 2 << 20  # bytes; each eviction interrupts the other threads


@dataclass(frozen=True)
class Step:
    """One kernel call of a plan."""

    op_type: str
    domain: str
    kernel: str
    """As `<library>:<device>:<domain>:<op_type>`."""
    library: str
    native: bool
    nodes: tuple[str, ...]
    """The names of the model's nodes that it computes: several for a fusion, none for a helper step."""
    reason: str
    """Why this kernel runs, with the reasons of those that were asked before it."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    subgraphs: Mapping[str, tuple[Step, ...]]
    """The steps of its bodies, by attribute."""


def _best_guess(inferred: Shape | None, declared: Sequence[object] | None) -> Shape | None:
    """A subgraph's output shape, for the empty result of a loop that never runs it."""
    if declared is None or (inferred is not None and len(inferred) != len(declared)):
        return inferred
    pairs = zip(inferred or [None] * len(declared), declared, strict=True)
    return tuple(a if isinstance(a, int) else b if isinstance(b, int) else 0 for a, b in pairs)


class Plan:
    """A graph, ready to run. Making one uses the graph up."""

    def __init__(
        self,
        graph: Graph,
        chooser: Chooser,
        resources: Resources,
        weights: SharedWeights,
        inputs: Mapping[str, ValueType] | None = None,
        defaulted: Collection[str] = (),
    ) -> None:
        self._graph = graph
        self._weights = weights
        self._held: list[Packed] = []  # for other plans to share
        self.native = NativePlan(resources, functools.partial(coerce_feeds, inputs or {}, defaulted), own)
        self.output_types = [
            (value.dtype, _best_guess(value.shape, declared))
            for value, declared in itertools.zip_longest(graph.outputs, graph.declared_shapes)
        ]
        self.steps: list[Step] = []
        self.nodes: list[Node] = []
        """One for each step, without the constants that were packed."""
        self.choices: list[Choice] = []  # they keep the Python steps alive
        self._arity, self._captured = len(graph.inputs), list(graph.captured)
        self._slots: dict[Value, int] = {}
        self._spent: list[Array] = []  # packed, and perhaps still in memory as pages of a file

        names: dict[Symbolic, int] = {}
        for value in (*graph.inputs, *graph.captured.values()):
            dims = [
                d if isinstance(d, int) else -2 - names.setdefault(d, len(names)) for d in value.shape or ()
            ]
            self._slots[value] = self.native.add_input(
                value.name, value.dtype, None if value.shape is None else dims
            )
        unsupported: dict[tuple[str, str], KernelError] = {}
        for node in graph.nodes:
            if (node.domain, node.op_type) in unsupported:
                continue
            try:
                subgraphs = self._plan_subgraphs(node, chooser, resources)
                choice = chooser.choose(node)
            except KernelError as error:
                unsupported[node.domain, node.op_type] = error
                continue
            if not unsupported:
                self._add(node, choice, subgraphs)
        if unsupported:
            first, *others = unsupported.values()
            raise KernelError("\n".join(map(str, unsupported.values()))) if others else first
        self.native.finish([self._slot(value) for value in graph.outputs])
        self._evict()
        del self._slots

    def __del__(self) -> None:
        """Nodes and values form cycles, which would keep the weights until the collector runs."""
        for node in self._graph.nodes:
            for value in (*node.inputs, *node.outputs):
                if value is not None:
                    value.producer, value.readers = None, {}

    def _plan_subgraphs(self, node: Node, chooser: Chooser, resources: Resources) -> dict[str, Plan]:
        graphs = {name: value for name, value in node.attributes.items() if isinstance(value, Graph)}
        plans = {name: Plan(graph, chooser, resources, self._weights) for name, graph in graphs.items()}
        node.attributes.update(plans)
        return plans

    def _slot(self, value: Value) -> int:
        if value not in self._slots:
            if value.constant is None:
                raise ModelError(f"the value {value.name!r} is read in a graph that cannot see it")
            value.constant = self._weights.settled(value.constant)
            self._slots[value] = self.native.add_constant(value.constant)
        return self._slots[value]

    def _add(self, node: Node, choice: Choice, subgraphs: Mapping[str, Plan]) -> None:
        released: Collection[int] = ()
        if isinstance(prepared := choice.prepared, Prepared):
            packed = self._weights.packed(
                choice.kernel, node, lambda: self._pack(node, choice.kernel, prepared)
            )
            self._held.append(packed)
            released = packed.released
            if packed.prepared is not prepared:
                choice = replace(choice, prepared=packed.prepared)
        inputs = [
            _NO_SLOT if v is None or i in released else self._slot(v) for i, v in enumerate(node.inputs)
        ]
        native = choice.kernel.native  # a Python step checks its own outputs, strings included
        dtypes = [value.dtype if native else 0 for value in node.outputs]
        first = self.native.add_step(choice.prepared, inputs, dtypes)
        self._slots.update((value, first + index) for index, value in enumerate(node.outputs))
        for value in node.inputs:
            if value is not None and value.constant is not None:
                value.readers.pop(node, None)
                if not value.uses and value not in self._slots:
                    value.constant = None  # only the packed copy stays
        reasons = [*choice.declined, *node.notes]
        order = "the next in order" if choice.declined else "the first kernel in order for this operator"
        self.nodes.append(node)
        self.choices.append(choice)
        self.steps.append(
            Step(
                node.op_type,
                node.domain,
                choice.kernel.name,
                choice.kernel.library,
                native,
                node.sources,
                "; ".join([order, *reasons]),
                tuple(value.name if value else "" for value in node.inputs),
                tuple(value.name for value in node.outputs),
                {name: tuple(plan.steps) for name, plan in subgraphs.items()},
            )
        )

    def _pack(self, node: Node, kernel: Kernel, prepared: Prepared) -> Packed:
        constants = [value.constant if value else None for value in node.inputs]
        try:
            released = self.native.pack(prepared, [None if c is None else dense(c) for c in constants])
        except (RuntimeError, MemoryError) as error:
            raise KernelError(f"{node}, kernel {kernel.name}: {error}") from None
        self._spent += [c for index, c in enumerate(constants) if index in released and c is not None]
        if len(self._spent) > 64 or sum(array.nbytes for array in self._spent) > _EVICT_FROM:
            self._evict()
        return Packed(prepared, released)

    def _evict(self) -> None:
        evict(*self._spent)
        self._spent.clear()

    def __call__(self, inputs: Sequence[Any], captured: Sequence[Any]) -> list[Any]:
        """Runs it as a subgraph."""
        if len(inputs) != self._arity:
            raise ValueError(f"the subgraph takes {self._arity} inputs, and is given {len(inputs)}")
        try:
            return self.native.run_nested(
                [*map(as_runtime_value, inputs), *(captured[i] for i in self._captured)]
            )
        except StepFailed as failure:
            self.reraise(failure)

    def reraise(self, failure: StepFailed) -> NoReturn:
        """Raises the user's error for a failed run."""
        index, message, cause = failure.args
        if cause is not None and not isinstance(cause, Exception):
            raise cause from None  # KeyboardInterrupt and the like
        text = message if cause is None else describe(cause)
        if index < 0:
            raise OnnxLightError(text) from cause
        node, step = self.nodes[index], self.steps[index]
        fused = f" (it stands for {', '.join(step.nodes[:12])})" if len(step.nodes) > 1 else ""
        raise KernelError(f"{node}, kernel {step.kernel}: {text}{fused}") from cause
