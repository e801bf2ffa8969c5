"""Strings the stages together: load, lower, rewrite, choose, plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .._base.dtypes import DType
from .._base.errors import describe
from .._choose.chooser import Chooser
from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, Value
from .._infer import Inference
from .._load.model import LoadedModel, load
from .._native import Resources
from .._plugins.discovery import warn
from .._plugins.registry import Registry
from .._rewrite import Allowance, Context, Rewrite, apply_rewrites
from .._rewrite.lower import Body, lower
from . import findings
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


def _warning_of_mistakes(registry: Registry) -> Callable[[Node, Exception], None]:
    """The core's own rules raise where they cannot tell. A plugin's rule returns None there."""
    warned = set()

    def report(node: Node, error: Exception) -> None:
        operator = node.domain, node.op_type
        if operator not in warned and (library := registry.schema_library(operator)) != BUILTIN:
            warned.add(operator)
            warn(
                f"the schema of {library} failed on {node}, whose outputs are then unknown: {describe(error)}"
            )

    return report


def new_chooser(builder: Builder, guardable: Iterable[Value] = ()) -> tuple[Chooser, Inference]:
    builder.registry.complete()
    inference = Inference(builder.registry.schema_of, guardable)
    inference.on_mistake = _warning_of_mistakes(builder.registry)
    # Folding has the threads of a run, and a pool of its own that goes when the plan is built.
    folding = Resources(builder.resources.threads, 0, builder.resources.flush_denormals)
    return Chooser(builder.registry, inference, builder.tuned, folding, builder.python_kernels), inference


def build(builder: Builder, variant: Variant, weights: Weights) -> tuple[Plan, Interface]:
    model, chooser, context, present = prepare(builder, variant)
    outputs = model.inferred_outputs() if variant == Variant() else model.outputs
    plan = None
    try:
        plan = Plan(
            model.graph,
            chooser,
            builder.resources,
            weights,
            model.inputs,
            frozenset(model.defaulted),
            context.inference.nonzero,
        )
    finally:
        if variant == Variant() and builder.registry.own_kernels:
            findings.warn_of_idle_kernels(builder.registry, chooser, plan, present)
    return plan, Interface(
        model.inputs,
        model.defaulted,
        outputs,
        model.value_names,
        model.opsets,
        model.metadata,
        findings.rewrite_counts(builder.registry, context),
        findings.declines(chooser),
    )


def _rewrites(registry: Registry, variant: Variant) -> list[tuple[str, Rewrite]]:
    rewrites = list(registry.rewrites)
    if variant.last_position is not None:
        rewrites.append((BUILTIN, last_position(variant.last_position)))
    for library in registry.libraries:
        if library.has("onnx_light_claims"):
            from .claims import claiming

            rewrites.append((library.name, claiming(library)))
    return sorted(rewrites, key=lambda entry: entry[1].order)


def prepare(builder: Builder, variant: Variant) -> tuple[LoadedModel, Chooser, Context, set[str]]:
    """Runs the stages before planning. The last result holds the model's operators before any rewrite."""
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
    context = Context(
        inference,
        chooser,
        Allowance(builder.limits.folded_bytes),
        builder.precision,
        skip_padding=builder.skip_padding,
        tallies={},
    )

    def standard_body(node: Node) -> Body | None:
        wanted = BUILTIN in builder.registry.rank and not chooser.registered(node)
        return model.standard_body(node) if wanted else None

    lower(model.graph, context, standard_body)
    present = findings.operators_in(model.graph) if builder.registry.own_kernels else set()
    if variant.outputs is not None:
        model.graph.prune(model.graph.nodes)
    if builder.optimize:
        apply_rewrites(model.graph, _rewrites(builder.registry, variant), context)
    if builder.precision != "float32":
        _note_precision(model.graph, builder.precision)
    return model, chooser, context, present
