"""Strings the stages together: load, lower, rewrite, choose, plan."""

from __future__ import annotations

from collections.abc import Iterable

from .._base.dtypes import DType
from .._base.errors import suggest
from .._choose.chooser import Chooser
from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, Value
from .._infer import Inference
from .._load.model import LoadedModel, load
from .._native import Resources
from .._plugins.discovery import warn
from .._plugins.registry import Registry
from .._rewrite import Allowance, Context, apply_rewrites
from .._rewrite.lower import Body, lower
from .builder import Builder, Interface, Variant
from .half_cache import store_as_float16
from .last_position import last_position
from .plan import Plan
from .shared_weights import Weights
from .stacked_cache import unstack


def _note_precision(graph: Graph, precision: str) -> None:
    """A rewrite that lowers a node's precision says so in its attribute `precision`."""
    for node in (node for part in graph.walk() for node in part.nodes):
        if node.attributes.get("precision") == precision:
            node.notes += (f"it multiplies in {precision}",)
        elif any(value.dtype == DType.FLOAT for value in node.outputs):
            node.notes += (f"it stays in float32: no kernel has {precision} for it on this processor",)


def _warn_of_unused_kernels(registry: Registry, graph: Graph) -> None:
    if not registry.own_kernels:
        return
    present = {f"{node.domain or 'ai.onnx'}:{node.op_type}" for part in graph.walk() for node in part.nodes}
    for name in dict.fromkeys(f"{k.domain or 'ai.onnx'}:{k.op_type}" for k in registry.own_kernels):
        if name not in present:
            operator = name.rpartition(":")[2].lower()
            namesakes = sorted(found for found in present if found.rpartition(":")[2].lower() == operator)
            hint = f" Did you mean {namesakes[0]!r}?" if namesakes else suggest(name, present)
            warn(f"the kernel for {name} matches no node of the model.{hint}")


def new_chooser(builder: Builder, guardable: Iterable[Value] = ()) -> tuple[Chooser, Inference]:
    builder.registry.complete()
    inference = Inference(builder.registry.schema_of, guardable)
    # Folding has the threads of a run, and a pool of its own that goes when the plan is built.
    folding = Resources(builder.resources.threads, 0, builder.resources.flush_denormals)
    return Chooser(builder.registry, inference, builder.tuned, folding, builder.python_kernels), inference


def build(builder: Builder, variant: Variant, weights: Weights) -> tuple[Plan, Interface]:
    model, chooser, inference = prepare(builder, variant)
    outputs = model.inferred_outputs() if variant == Variant() else model.outputs
    plan = Plan(
        model.graph,
        chooser,
        builder.resources,
        weights,
        model.inputs,
        frozenset(model.defaulted),
        inference.nonzero,
    )
    return plan, Interface(
        model.inputs, model.defaulted, outputs, model.value_names, model.opsets, model.metadata
    )


def prepare(builder: Builder, variant: Variant) -> tuple[LoadedModel, Chooser, Inference]:
    model = load(
        builder.source,
        builder.limits,
        outputs=variant.outputs,
        overridden=variant.overridden,
        trust_names=variant.trust_names,
        any_shape=variant.any_shape,
    )
    if variant.stacked_cache:
        unstack(model, variant.stacked_cache)
    if variant.half_cache:
        store_as_float16(model, variant.half_cache)
    chooser, inference = new_chooser(builder, model.graph.inputs if variant.trust_names else ())
    context = Context(inference, chooser, Allowance(builder.limits.folded_bytes), builder.precision)

    def standard_body(node: Node) -> Body | None:
        wanted = BUILTIN in builder.registry.rank and not chooser.registered(node)
        return model.standard_body(node) if wanted else None

    lower(model.graph, context, standard_body)
    if variant == Variant():
        _warn_of_unused_kernels(builder.registry, model.graph)
    if variant.outputs is not None:
        model.graph.prune(model.graph.nodes)
    if builder.optimize:
        rewrites = list(builder.registry.rewrites)
        if variant.last_position is not None:
            rewrites.append((BUILTIN, last_position(variant.last_position)))
            rewrites.sort(key=lambda entry: entry[1].order)
        apply_rewrites(model.graph, rewrites, context)
    if builder.precision != "float32":
        _note_precision(model.graph, builder.precision)
    return model, chooser, inference
