"""Infers a loaded graph from its inputs on, and inlines the functions that no kernel takes whole."""

from __future__ import annotations

from collections.abc import Callable

from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, Value
from .._infer.empty_loops import settle_empty_shapes
from .bodies import infer_carried_shapes
from .context import Context
from .editor import Editor

Body = tuple[list[Node], list[Value]]


def lower(graph: Graph, context: Context, standard_body: Callable[[Node], Body | None]) -> None:
    """`standard_body` gives ONNX's own definition of an operator that the session has no kernel for."""
    editor = Editor(graph, context, BUILTIN, "lower")
    pending, kept = list(reversed(graph.nodes)), []
    while pending:
        node = pending.pop()
        if subgraphs := node.subgraphs():
            context.inference.enter(node)
            for subgraph in subgraphs:
                lower(subgraph, context, standard_body)
            settle_empty_shapes(node, context.inference)
            infer_carried_shapes(node, lambda body: lower(body, context, standard_body))
        if node.body is not None and not context.kernels.accepts(node):
            body: Body | None = node.body()
        else:
            editor.infer(node)
            context.kernels.admit(node)
            body = None if node.body else standard_body(node)
        node.body = None  # It holds the reader, and with it every weight.
        if body is None:
            kept.append(node)
        else:
            editor.inline(node, *body)
            pending += reversed(body[0])
    editor.arrange(kept)
