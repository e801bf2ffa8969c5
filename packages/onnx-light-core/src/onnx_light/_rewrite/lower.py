"""Infers a loaded graph from its inputs on, and inlines the functions that no kernel takes whole."""

from __future__ import annotations

from collections.abc import Callable

from .._contract.libraries import BUILTIN
from .._graph import Graph, Node, Value
from .._infer import Inference
from . import Kernels

Body = tuple[list[Node], list[Value]]


def lower(
    graph: Graph, inference: Inference, kernels: Kernels, standard_body: Callable[[Node], Body | None]
) -> None:
    """`standard_body` gives ONNX's own definition of an operator that the session has no kernel for."""
    pending, position = list(reversed(graph.nodes)), 0
    while pending:
        node = pending.pop()
        if subgraphs := node.subgraphs():
            inference.enter(node)
        for subgraph in subgraphs:
            lower(subgraph, inference, kernels, standard_body)
        if node.body is not None and not kernels.accepts(node):
            body: Body | None = node.body()
        else:
            inference.infer(node)
            if any(value.elements for value in node.outputs) and kernels.guard(node, BUILTIN):
                node.outputs[0].elements = None  # a user's kernel decides what it holds
            body = None if node.body else standard_body(node)
        node.body = None
        if body is None:
            node.position = position = position + 1
            continue
        nodes, results = body
        for inner in nodes:
            graph.add(inner, position)
        inlined = set(nodes)
        for output, result in zip(node.outputs, results, strict=True):
            if result.producer in inlined and output.name:
                result.name, result.dtype = output.name, result.dtype or output.dtype
            graph.redirect(output, result)
        graph.remove(node)
        pending += reversed(nodes)
    graph.sort()
