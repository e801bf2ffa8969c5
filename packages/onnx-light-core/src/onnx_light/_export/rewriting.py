"""Applies rewrites to a ModelProto, outside any session."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._base.errors import InputError
from .._contract.schema import Schema
from .._graph import Graph, Node, canonical_domain
from .._infer import Inference
from .._plugins.registry import Registry
from .._rewrite import Allowance, Context, Editor, Rewrite
from .._rewrite.rewrite import apply_rewrite

if TYPE_CHECKING:
    import onnx

_LIBRARY = "rewrite_model"


class _NoKernels:
    """Nothing is run here, so every node is acceptable and none is protected."""

    def admit(self, node: Node) -> None:
        pass

    def accepts(self, node: Node) -> bool:
        return True

    def registered(self, node: Node) -> bool:
        return True

    def guard(self, node: Node, library: str) -> None:
        return None

    def kernel_for(self, node: Node) -> None:
        return None

    def evaluate(self, node: Node) -> None:
        return None


def rewrite_model(
    model: onnx.ModelProto, rewrites: Iterable[Rewrite], schemas: Iterable[Schema] = ()
) -> onnx.ModelProto:
    """Returns a copy of the model in which the rewrites were applied to every graph and local function.

    All that they leave alone stays exactly as it is. `schemas` join those of the installed plugins.
    """
    import onnx

    from .reader import VerbatimReader
    from .writer import Owner, standard_opset, write_graphs

    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"expected an onnx.ModelProto (see onnx.load), got a {type(model).__name__}")
    given = {(canonical_domain(schema.domain), schema.op_type): schema for schema in schemas}
    registry = Registry()
    inference = Inference(lambda operator: given.get(operator) or registry.schema_of(operator))
    reader = VerbatimReader(model, inference)
    graphs = [reader.read(model.graph), *map(reader.read, model.functions)]
    owners: list[Owner] = [model, *model.functions]
    ordered = sorted(rewrites, key=lambda rewrite: rewrite.order)
    for graph, owner in zip(graphs, owners, strict=True):
        context = Context(inference, _NoKernels(), Allowance(0), opset=standard_opset(model, owner))
        for part in reversed(list(graph.walk())):
            _release_unread_captures(part, context)
            for rewrite in ordered:
                apply_rewrite(part, _LIBRARY, rewrite, context, is_subgraph=part is not graph)
            part.sort()
    result = onnx.ModelProto()
    result.CopyFrom(model)
    write_graphs(result, graphs, reader.origins)
    return result


def _release_unread_captures(graph: Graph, context: Context) -> None:
    """Drops the constants that only a subgraph read, before a fusion there took them in."""
    editor = Editor(graph, context, _LIBRARY, "release")
    for node in editor.nodes():
        read = {index for inner in node.subgraphs() for index, value in inner.captured.items() if value.uses}
        if len(read) < node.captures:
            first = len(node.inputs) - node.captures
            captures = [value if index in read else None for index, value in enumerate(node.inputs[first:])]
            editor.rewire(node, node.inputs[:first] + captures)
