"""Infers a loaded graph from its inputs on, and spells out the operators that no kernel takes whole."""

from __future__ import annotations

from collections.abc import Callable

from .._base.errors import KernelError, ModelError
from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, Value
from .._infer.empty_loops import settle_empty_shapes
from .bodies import infer_carried_shapes
from .context import Context
from .editor import Editor

Body = tuple[list[Node], list[Value]]


def _translation(node: Node, editor: Editor, context: Context) -> Body | None:
    """Returns the expansion of an operator that has one and no kernel."""
    schema = context.inference.schema_of((node.domain, node.op_type))
    if schema is None or schema.expand is None or context.kernels.registered(node):
        return None
    if reason := context.inference.unsupported(node):
        raise KernelError(f"no kernel takes {node}: {reason}")
    editor.current = node
    try:
        results = schema.expand(node, editor.op)
    except ValueError as error:
        raise ModelError(f"{node}: {error}") from None
    if results is None:
        return None
    if len(results) < len(node.outputs):
        raise ModelError(f"{node} gives at most {len(results)} outputs, and has {len(node.outputs)}")
    results = list(results[: len(node.outputs)])
    nodes = editor.unattached(results)
    if nodes:
        nodes[-1].sources = node.sources
    return nodes, results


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
            body = None if node.body else standard_body(node) or _translation(node, editor, context)
        node.body = None  # It holds the reader, and with it every weight.
        if body is None:
            kept.append(node)
        else:
            editor.inline(node, *body)
            pending += reversed(body[0])
    editor.arrange(kept)
