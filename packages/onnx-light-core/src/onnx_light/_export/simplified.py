"""Simplifies a model with the core's rewrites, as far as standard ONNX at the model's own opset can say it.

A session checks some assumptions before each run, such as that dimensions of one name are equal. A file
cannot, so none is made here.
"""

from __future__ import annotations

import enum
import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx
from onnx import helper, numpy_helper

from .._base.dtypes import DType
from .._choose.chooser import Chooser
from .._contract.catalog import Operator
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._contract.schema import Schema
from .._graph import Graph, Node, Trait, Value, canonical_domain
from .._infer import Inference
from .._limits import Limits
from .._load import Source
from .._load.model import load
from .._load.old_operators import FIRST_MODERN_OPSET
from .._load.tensors import TensorReader
from .._native import Resources
from .._plugins.registry import Registry
from .._rewrite import Allowance, Context, Phase, Rewrite, apply_rewrites
from .._rewrite.lower import lower
from .dims import DIMS, spell_dims
from .opsets import is_spelled_alike
from .reader import subgraphs
from .writer import FIRST_IR_WITH_PLAIN_INITIALIZERS, standard_opset, write_model

_MOST_GROWTH = 1 << 20  # In a file, a large tensor of zeros is better left as the node that makes it.


class Shapes(enum.Enum):
    """What becomes of the nodes that compute with shapes."""

    KEPT = enum.auto()
    """They stay as they were exported, unless the whole shape is fixed."""
    FOLDED = enum.auto()
    """Each size that is fixed becomes a constant."""
    RESPELLED = enum.auto()
    """The other sizes are also read where they first appear, and shared by all layers."""


@dataclass(frozen=True)
class Change:
    """What one rewrite did, in nodes by operator."""

    rewrite: str
    removed: dict[str, int]
    added: dict[str, int]


@dataclass(frozen=True)
class Simplified:
    model: onnx.ModelProto
    nodes_before: int
    nodes_after: int
    changes: tuple[Change, ...]


class _StandardKernels(Chooser):
    """It folds with the session's kernels, and accepts only new nodes that the model's opset can spell."""

    opset = 0
    shapes = Shapes.KEPT

    def guard(self, node: Node, library: str) -> str | None:
        if _would_copy_weight(node):
            return "a shared weight"
        if self.shapes == Shapes.KEPT and _assembles_shape(node):
            return "the shape of one reader"
        return super().guard(node, library)

    def accepts(self, node: Node) -> bool:
        if node.body is not None:  # A function is inlined, whichever kernel would take it whole.
            return False
        if (node.domain, node.op_type) == DIMS:
            # It is spelled with operators that broadcast.
            return self.shapes == Shapes.RESPELLED and self.opset >= FIRST_MODERN_OPSET
        return not node.domain and is_spelled_alike(node.op_type, node.opset, self.opset)


def _is_large(value: Value) -> bool:
    sizes = [dim for dim in value.shape or () if isinstance(dim, int)]
    return bool(value.dtype) and math.prod(sizes) * value.dtype.numpy.itemsize > _MOST_GROWTH


def _would_copy_weight(node: Node) -> bool:
    """Returns whether folding would store a large weight twice, as for the Transpose of a tied embedding."""
    inputs = [value for value in node.inputs if value]
    if any(value.constant is None for value in inputs):
        return False
    return any(value.uses > 1 and _is_large(value) for value in inputs) and any(map(_is_large, node.outputs))


def _assembles_shape(node: Node) -> bool:
    """Tools that fuse a Reshape delete the Concat of its target, so no two may come to share one."""
    if node.op_type != "Concat" or all(value and value.constant is not None for value in node.inputs):
        return False
    return any(value.dtype == DType.INT64 for value in node.outputs)


def _label(domain: str, op_type: str) -> str:
    return f"{domain}:{op_type}" if domain else op_type


def _operators_of_graph(graph: Graph) -> Counter[str]:
    return Counter(_label(node.domain, node.op_type) for part in graph.walk() for node in part.nodes)


def _operators_of_proto(graph: onnx.GraphProto) -> Counter[str]:
    counts = Counter(_label(canonical_domain(node.domain), node.op_type) for node in graph.node)
    for node in graph.node:
        for inner in subgraphs(node):
            counts += _operators_of_proto(inner)
    return counts


class _Report:
    def __init__(self, operators: Counter[str]) -> None:
        self.changes: list[Change] = []
        self.operators = operators

    def note(self, rewrite: str, operators: Counter[str]) -> None:
        removed, added = self.operators - operators, operators - self.operators
        if removed or added:
            self.changes.append(Change(rewrite, dict(removed.most_common()), dict(added.most_common())))
        self.operators = operators


def simplified(
    source: Source,
    registry: Registry,
    tuned: Callable[[Kernel, DType], dict[str, int]],
    resources: Resources,
    limits: Limits,
    *,
    optimize: bool,
    follows_shapes: bool,
) -> Simplified:
    """The result holds all its weights. Call it while the source is being read.

    Without `follows_shapes`, arithmetic on a shape stays as it was exported unless the whole shape is fixed.
    """
    registry.complete()
    original, weights = source.parse()
    defaults = _input_defaults(original)

    @functools.cache
    def schema_of(operator: Operator) -> Schema | None:
        schema = registry.schema_of(operator)
        if schema and not follows_shapes and Trait.SHAPE_ONLY not in schema.traits:
            return replace(schema, elements=None)
        return schema

    before = _operators_of_proto(original.graph)
    # Shape arithmetic that is spelled anew is usually much shorter. Where it is longer, the old one stays.
    for shapes in (Shapes.RESPELLED, Shapes.FOLDED) if follows_shapes else (Shapes.KEPT,):
        graph = load(source, limits, overridden=defaults, trust_names=False).graph
        report = _Report(before)
        report.note("store constants as initializers", _operators_of_graph(graph))
        inference = Inference(schema_of)
        kernels = _StandardKernels(registry, inference, tuned, resources)
        kernels.opset, kernels.shapes = standard_opset(original, original), shapes
        context = Context(inference, kernels, Allowance(min(limits.folded_bytes, _MOST_GROWTH)))
        lower(graph, context, lambda node: None)
        report.note("inline functions", _operators_of_graph(graph))
        inlined = report.operators.total()
        if optimize:
            _rewrite(graph, registry, context, kernels.opset, report)
        if report.operators.total() <= inlined:
            break

    original.ir_version = max(original.ir_version, FIRST_IR_WITH_PLAIN_INITIALIZERS)
    _declare_types(original, graph)
    model = write_model(graph, original)
    tensors = TensorReader(source.external, limits)
    for name, index in defaults.items():
        array = tensors.read(original.graph.initializer[index], weights.get(index))
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    report.note("keep the names of outputs and one opset", _operators_of_proto(model.graph))
    return Simplified(model, before.total(), report.operators.total(), tuple(report.changes))


def _input_defaults(model: onnx.ModelProto) -> dict[str, int]:
    """Returns the positions of the initializers that a feed may replace, which must not be folded."""
    if model.ir_version < FIRST_IR_WITH_PLAIN_INITIALIZERS:
        return {}
    inputs = {declared.name for declared in model.graph.input}
    return {
        tensor.name: index for index, tensor in enumerate(model.graph.initializer) if tensor.name in inputs
    }


def _rewrite(graph: Graph, registry: Registry, context: Context, opset: int, report: _Report) -> None:
    own_nodes = {node for part in graph.walk() for node in part.nodes}
    apply_rewrites(graph, [], context)
    report.note("drop unused nodes", _operators_of_graph(graph))
    spelling = Rewrite("spell_dims", functools.partial(spell_dims, opset))
    for rewrite in sorted(registry.builtin.rewrites, key=lambda rewrite: rewrite.order):
        if rewrite.order != Phase.EXPAND:  # Expansions serve this runtime's kernels alone.
            apply_rewrites(graph, [(BUILTIN, rewrite), (BUILTIN, spelling)], context)
            again = " again" if rewrite.order == Phase.CLEAN_UP else ""
            report.note(rewrite.name + again, _operators_of_graph(graph))
    for part in graph.walk():
        for node in part.nodes:
            if node not in own_nodes:  # It was accepted, so it is the same at the model's opset.
                node.opset = opset


def _declare_types(model: onnx.ModelProto, graph: Graph) -> None:
    """Gives a type to the outputs that lack one, as ONNX demands."""
    for declared, value in zip(model.graph.output, graph.outputs, strict=True):
        if not declared.type.WhichOneof("value") and value.dtype:
            sizes = None if value.shape is None else [d if isinstance(d, int) else None for d in value.shape]
            declared.type.CopyFrom(helper.make_tensor_type_proto(value.dtype, sizes))
