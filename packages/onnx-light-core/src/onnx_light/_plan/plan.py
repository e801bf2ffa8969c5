"""From a graph with its kernels to the native executor's plan."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, cast

import numpy as np

from .._base.dtypes import Array, DType, as_runtime_value, dense
from .._base.errors import Fail, KernelError, ModelError, StepError, describe
from .._base.mapped import evict, is_mapped, settle
from .._choose.choice import Choice, Choosing
from .._graph import Dim, Graph, Node, Shape, Symbolic, Value, ValueType
from .._graph.graph import SMALL
from .._native import MappedFile, Prepared, Resources, StepFailed
from .._native import Plan as NativePlan
from .feeds import coerce_feeds, own
from .shared_weights import Packed, Weights

_NO_SLOT = -1
_FIRST_NAME = -2  # Native code takes the named size n as this minus n.
# Each eviction interrupts the other threads, so it waits for this many bytes or arrays.
_EVICT_FROM = 2 << 20
_MOST_EVICTABLE = 64


@dataclass(frozen=True)
class Step:
    """One kernel call of a plan."""

    op_type: str
    domain: str
    """The operators that the CPU plugin's fusions make are in the domain `onnx_light_cpu`."""
    kernel: str
    """The kernel's name, as `<library>:<device>:<domain>:<op_type>`."""
    library: str
    """It is `onnx_light` for a built-in kernel, `onnx_reference` for the last resort, or a plugin's name."""
    native: bool
    """It is False for a Python kernel, which holds the GIL for its step."""
    nodes: tuple[str, ...]
    """The names of the model's nodes that it computes: several for a fusion, none for a helper step.

    A node without a name is called after its operator, as in `Add_7`.
    """
    reason: str
    """Why this kernel runs, with the reasons of those that declined, and the fusions that it displaced."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    subgraphs: Mapping[str, tuple[Step, ...]]
    """The steps of its bodies, by attribute."""


def _describe(node: Node, choice: Choice, subgraphs: Mapping[str, Plan]) -> Step:
    order = "the next in order" if choice.declined else "the first kernel in order for this operator"
    return Step(
        op_type=node.op_type,
        domain=node.domain,
        kernel=choice.kernel.name,
        library=choice.kernel.library,
        native=choice.kernel.native,
        nodes=node.sources,
        reason="; ".join([order, *choice.declined, *node.notes]),
        inputs=tuple(value.name if value else "" for value in node.inputs),
        outputs=tuple(value.name for value in node.outputs),
        subgraphs={name: tuple(plan.steps) for name, plan in subgraphs.items()},
    )


class Plan:
    """A graph, ready to run. Making one uses the graph up.

    It keeps no view of a file: each weight is either packed by its kernel or copied.
    """

    on_built: ClassVar[Callable[[Plan], None] | None] = None
    """If set, it is called with every new plan, those of subgraphs included."""

    def __init__(
        self,
        graph: Graph,
        chooser: Choosing,
        resources: Resources,
        weights: Weights,
        declared: Mapping[str, ValueType] | None = None,
        defaulted: Collection[str] = (),
        nonzero: Collection[Symbolic] = (),
    ) -> None:
        self.graph = graph
        self._weights = weights
        self.packed: dict[Node, Packed] = {}
        """Other plans can share these while this one lives."""
        self.declared, self.defaulted = declared or {}, defaulted
        self.watched: list[MappedFile] = []
        self._slots: dict[Value, int] = {}
        self._evictable: list[Array] = []  # These are packed, and perhaps still in memory as pages of a file.
        self._arity = len(graph.inputs)
        self._captured = list(graph.captured)
        self.native = NativePlan(resources, functools.partial(coerce_feeds, self.declared, defaulted), own)
        self.inputs = [*graph.inputs, *graph.captured.values()]
        self.outputs = list(graph.outputs)
        self.nonzero = list(nonzero)
        """The sizes of inputs that it takes not to be 0."""
        self.steps: list[Step] = []
        self.nodes: list[Node] = []
        """There is one for each step. They have lost the constants that were packed."""
        self.choices: list[Choice] = []
        """There is one for each step. They keep the Python steps alive."""

        self._add_inputs(nonzero)
        self._add_nodes(chooser, resources)
        self.native.finish([self._slot(value) for value in graph.outputs])
        self._evict()
        del self._slots
        if Plan.on_built:
            Plan.on_built(self)

    @property
    def output_types(self) -> list[tuple[DType, Shape | None]]:
        """The types and shapes of a subgraph's outputs, for the result of a loop that never runs it."""
        from .._infer.empty_loops import best_guess

        graph = self.graph
        outputs = itertools.zip_longest(graph.outputs, graph.declared_shapes)
        shapes = [best_guess(value.shape, declared) for value, declared in outputs]
        if graph.empty_shapes:
            shapes[-len(graph.empty_shapes) :] = graph.empty_shapes
        return [(value.dtype, shape) for value, shape in zip(graph.outputs, shapes, strict=True)]

    def watch(self, files: Sequence[MappedFile]) -> None:
        """Makes runs fail once one of these files, which hold its weights, has been truncated."""
        self.watched += files
        for file in files:
            self.native.watch(file)

    def __del__(self) -> None:
        """Nodes and values form cycles, which would keep the weights until the collector runs."""
        for node in self.graph.nodes:
            for value in (*node.inputs, *node.outputs):
                if value is not None:
                    value.producer, value.readers = None, {}

    def _add_inputs(self, nonzero: Collection[Symbolic]) -> None:
        numbers: dict[Symbolic, int] = {}

        def encoded(dim: Dim) -> int:
            return dim if isinstance(dim, int) else _FIRST_NAME - numbers.setdefault(dim, len(numbers))

        for value in self.inputs:
            dims = None if value.shape is None else [encoded(dim) for dim in value.shape]
            self._slots[value] = self.native.add_input(value.name, value.dtype, dims)
        for size in nonzero:
            self.native.require_nonzero(numbers[size])

    def _add_nodes(self, chooser: Choosing, resources: Resources) -> None:
        """Raises one KernelError that names every operator without a kernel."""
        unsupported: dict[tuple[str, str], KernelError] = {}
        for node in self.graph.nodes:
            if (node.domain, node.op_type) in unsupported:
                continue
            try:
                subgraphs = self._plan_subgraphs(node, chooser, resources)
                self._settle_offered(node)
                choice = chooser.choose(node)
            except KernelError as error:
                unsupported[node.domain, node.op_type] = error
                continue
            if not unsupported:
                self._add_step(node, choice, subgraphs, chooser)
        errors = list(unsupported.values())
        if len(errors) > 1:
            raise type(errors[0])("\n".join(map(str, errors)))
        if errors:
            raise errors[0]

    def _plan_subgraphs(self, node: Node, chooser: Choosing, resources: Resources) -> dict[str, Plan]:
        graphs = {name: value for name, value in node.attributes.items() if isinstance(value, Graph)}
        plans = {name: Plan(graph, chooser, resources, self._weights) for name, graph in graphs.items()}
        node.attributes.update(plans)
        return {name: value for name, value in node.attributes.items() if isinstance(value, Plan)}

    def _settle_offered(self, node: Node) -> None:
        """Copies the tensors that a kernel sees when it is offered the node, since it may keep them."""
        for value in node.inputs:
            constant = value.constant if value else None
            if value and constant is not None and constant.nbytes <= SMALL and is_mapped(constant):
                value.constant = settle(constant)
        for name, attribute in node.attributes.items():
            if isinstance(attribute, np.ndarray) and is_mapped(attribute):
                node.attributes[name] = self._weights.settled(attribute)
            elif isinstance(attribute, list) and attribute and isinstance(attribute[0], np.ndarray):
                node.attributes[name] = [self._weights.settled(array) for array in attribute]

    def _slot(self, value: Value) -> int:
        if value not in self._slots:
            if value.constant is None:
                raise ModelError(f"the value {value.name!r} is read in a graph that cannot see it")
            value.constant = self._weights.settled(value.constant)
            self._slots[value] = self.native.add_constant(value.constant)
        return self._slots[value]

    def _add_step(self, node: Node, choice: Choice, subgraphs: Mapping[str, Plan], chooser: Choosing) -> None:
        released: Collection[int] = ()
        if subgraphs and choice.kernel.native and callable(choice.prepared):
            try:
                choice = choice._replace(prepared=cast(Prepared, choice.prepared()))
            except (RuntimeError, ValueError) as error:
                raise KernelError(f"{node}, kernel {choice.kernel.name}: {error}") from None
        elif isinstance(choice.prepared, Prepared):
            packed = self._weights.packed(choice, node, lambda: self._pack(node, choice, chooser))
            self.packed[node] = packed
            released = packed.released
            if packed.prepared is not choice.prepared:
                choice = choice._replace(prepared=packed.prepared)
        slots = [
            _NO_SLOT if value is None or position in released else self._slot(value)
            for position, value in enumerate(node.inputs)
        ]
        # A Python step checks its own outputs, strings included.
        dtypes = [
            value.dtype if choice.kernel.native and value.dtype != DType.STRING else DType.UNDEFINED
            for value in node.outputs
        ]
        first = self.native.add_step(choice.prepared, slots, dtypes)
        self._slots.update((value, first + index) for index, value in enumerate(node.outputs))
        for value in node.inputs:
            if value is not None and value.constant is not None:
                value.readers.pop(node, None)
                if not value.uses and value not in self._slots:
                    value.constant = None  # Only the packed copy stays.
        self.nodes.append(node)
        self.choices.append(choice)
        self.steps.append(_describe(node, choice, subgraphs))

    def _pack(self, node: Node, choice: Choice, chooser: Choosing) -> Packed:
        prepared = cast(Prepared, choice.prepared)
        constants = [value.constant if value else None for value in node.inputs]
        operands = [None if constant is None else dense(constant) for constant in constants]
        try:
            released, retained = self.native.pack(prepared, operands)
        except (RuntimeError, MemoryError) as error:
            raise KernelError(f"{node}, kernel {choice.kernel.name}: {error}") from None
        if any(is_mapped(cast(Array, operands[position])) for position in retained):
            # The kernel holds on to a view of a file, so another instance of it gets a copy.
            for position in retained:
                self._slot(node.input(position))
            return self._pack(node, chooser.choose(node), chooser)
        self._evictable += [cast(Array, constants[position]) for position in released]
        evictable_bytes = sum(array.nbytes for array in self._evictable)
        if len(self._evictable) > _MOST_EVICTABLE or evictable_bytes > _EVICT_FROM:
            self._evict()
        return Packed(prepared, released)

    def _evict(self) -> None:
        evict(*self._evictable)
        self._evictable.clear()

    def as_body(self, first_capture: int) -> tuple[Any, ...]:
        """Describes it to the native step of its node, whose captures start at this input."""
        captured = [first_capture + position for position in self._captured]
        labels = [self._label(index).encode(errors="replace") for index in range(len(self.steps))]
        return self.native, self._arity, len(self.outputs), captured, labels

    def _label(self, index: int) -> str:
        return f"{self.nodes[index]}, kernel {self.steps[index].kernel}"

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
            raise cause from None  # It is KeyboardInterrupt or the like.
        text = message if cause is None else message + describe(cause)
        if index < 0:
            raise Fail(text) from cause
        step = self.steps[index]
        fused = f" (it stands for {', '.join(step.nodes[:12])})" if len(step.nodes) > 1 else ""
        raise StepError(f"{self._label(index)}: {text}{fused}") from cause
