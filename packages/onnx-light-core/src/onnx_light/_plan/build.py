"""Strings the stages together: load, lower, rewrite, choose, plan."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._base.dtypes import DType
from .._base.errors import InvalidModel, KernelError, ModelError, OnnxLightError, StepError, describe, suggest
from .._choose import Chooser
from .._choose.python_kernels import PythonKernels
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, ValueType
from .._infer import Inference
from .._limits import Limits
from .._native import Computing, Resources
from .._plugins.discovery import warn
from .._plugins.registry import Registry
from .._rewrite import Allowance, Context, apply_rewrites
from .._rewrite.lower import Body, lower
from . import blas
from .half_cache import store_as_float16
from .last_position import last_position
from .plan import Plan
from .shared_weights import SharedWeights
from .stacked_cache import unstack

if TYPE_CHECKING:
    from .._load import LoadedModel, Source


@dataclass(frozen=True)
class Variant:
    """What sets one plan of a session apart from the others. `_load.load` explains the first four fields."""

    outputs: tuple[str, ...] | None = None
    overridden: frozenset[str] = frozenset()
    trust_names: bool = True
    any_shape: frozenset[str] = frozenset()
    last_position: int | None = None
    """The output of which only the last position is needed; the plan may still give all."""
    stacked_cache: tuple[tuple[str, int], ...] = ()
    """Stacked inputs that come as keys and values, each with the position of the output that feeds it."""
    half_cache: tuple[tuple[str, int], ...] = ()
    """Float32 inputs that come as float16, each with the position of an output that goes as float16."""


@dataclass(frozen=True)
class Interface:
    """What a model shows to its users."""

    inputs: dict[str, ValueType]
    defaulted: dict[str, ValueType]
    outputs: list[tuple[str, ValueType]]
    """With what inference adds to their declarations."""
    value_names: list[str]
    opsets: dict[str, int]
    metadata: dict[str, object]


_paused = False


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive; scanning them again and again frees nothing."""
    global _paused
    if not gc.isenabled():  # The user has paused it, or another thread that builds.
        yield
        return
    _paused = True
    try:
        gc.disable()
        yield
        gc.collect(0)  # The nodes that rewrites dropped or never used may hold weights.
    finally:
        _resume_collector()


def _resume_collector() -> None:
    global _paused
    if _paused:
        _paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # The thread that paused it is not in the child.
    os.register_at_fork(after_in_child=_resume_collector)


def _note_precision(graph: Graph, precision: str) -> None:
    """A rewrite that lowers a node's precision says so in its attribute `precision`."""
    for node in (node for part in graph.walk() for node in part.nodes):
        if node.attributes.get("precision") == precision:
            node.notes += (f"it multiplies in {precision}",)
        elif any(value.dtype == DType.FLOAT for value in node.outputs):
            node.notes += (f"it stays in float32: no kernel has {precision} for it on this processor",)


@dataclass(frozen=True)
class Builder:
    """Builds the plans of one session. They share its packed weights and its random sequences."""

    source: Source
    registry: Registry
    resources: Resources
    tuned: Callable[[Kernel, DType], dict[str, int]]
    optimize: bool
    precision: str
    limits: Limits

    @functools.cached_property
    def _weights(self) -> SharedWeights:
        return SharedWeights(self.source.holds)

    @functools.cached_property
    def _python_kernels(self) -> PythonKernels:
        return PythonKernels()

    def build(self, variant: Variant) -> tuple[Plan, Interface]:
        with self.working():
            return self._build(variant)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Lets the block read the model and run kernels. Its errors name the model, and get their class."""
        try:
            blas.find_libraries()
            with self.source.reading(), Computing(self.resources), _collector_paused():
                yield
        except (ModelError, KernelError) as error:
            if self.source.path is not None or isinstance(error, ModelError):
                error.args = (f"{self.source}: {error}",)
            if type(error) is ModelError:
                raise InvalidModel(*error.args) from error.__cause__
            if type(error) is KernelError:
                raise StepError(*error.args) from error.__cause__
            raise
        except RecursionError:
            raise InvalidModel(f"{self.source}: it is nested deeper than Python's stack allows") from None
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError) as error:
            if isinstance(error, OnnxLightError):
                raise
            raise InvalidModel(f"{self.source}: it cannot be planned: {describe(error)}") from error

    def _build(self, variant: Variant) -> tuple[Plan, Interface]:
        model, chooser, inference = self._prepare(variant)
        outputs = model.inferred_outputs() if variant == Variant() else model.outputs
        plan = Plan(
            model.graph,
            chooser,
            self.resources,
            self._weights,
            model.inputs,
            frozenset(model.defaulted),
            inference.nonzero,
        )
        return plan, Interface(
            model.inputs, model.defaulted, outputs, model.value_names, model.opsets, model.metadata
        )

    def prepare(self, variant: Variant) -> tuple[LoadedModel, Chooser]:
        """Returns the model with its graph as it would be planned, and the chooser of its kernels."""
        with self.source.reading():
            return self._prepare(variant)[:2]

    def _prepare(self, variant: Variant) -> tuple[LoadedModel, Chooser, Inference]:
        from .._load import load

        model = load(
            self.source,
            self.limits,
            outputs=variant.outputs,
            overridden=variant.overridden,
            trust_names=variant.trust_names,
            any_shape=variant.any_shape,
        )
        if variant.stacked_cache:
            unstack(model, variant.stacked_cache)
        if variant.half_cache:
            store_as_float16(model, variant.half_cache)
        inference = Inference(self.registry.schemas, model.graph.inputs if variant.trust_names else ())
        # Folding has the threads of a run, and a pool of its own that goes when the plan is built.
        folding = Resources(self.resources.threads, 0, self.resources.flush_denormals)
        chooser = Chooser(self.registry, inference, self.tuned, folding, self._python_kernels)
        context = Context(inference, chooser, Allowance(self.limits.folded_bytes), self.precision)

        def standard_body(node: Node) -> Body | None:
            wanted = BUILTIN in self.registry.rank and not chooser.registered(node)
            return model.standard_body(node) if wanted else None

        lower(model.graph, context, standard_body)
        if variant == Variant():
            self._warn_of_unused_kernels(model.graph)
        if variant.outputs is not None:
            model.graph.prune(model.graph.nodes)
        if self.optimize:
            rewrites = list(self.registry.rewrites)
            if variant.last_position is not None:
                rewrites.append((BUILTIN, last_position(variant.last_position)))
                rewrites.sort(key=lambda entry: entry[1].order)
            apply_rewrites(model.graph, rewrites, context)
        if self.precision != "float32":
            _note_precision(model.graph, self.precision)
        return model, chooser, inference

    def _warn_of_unused_kernels(self, graph: Graph) -> None:
        if not self.registry.own_kernels:
            return
        present = {
            f"{node.domain or 'ai.onnx'}:{node.op_type}" for part in graph.walk() for node in part.nodes
        }
        for name in dict.fromkeys(f"{k.domain or 'ai.onnx'}:{k.op_type}" for k in self.registry.own_kernels):
            if name not in present:
                operator = name.rpartition(":")[2].lower()
                namesakes = sorted(found for found in present if found.rpartition(":")[2].lower() == operator)
                hint = f" Did you mean {namesakes[0]!r}?" if namesakes else suggest(name, present)
                warn(f"the kernel for {name} matches no node of the model.{hint}")
