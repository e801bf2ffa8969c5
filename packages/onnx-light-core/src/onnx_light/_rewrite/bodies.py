"""Tells the bodies of If, Loop and Scan what the graph around them knows, so that they fuse as well."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._graph import Dim, Graph, Node, Shape, Symbolic, Value

_MOST_PASSES = 4  # Each pass gives up some sizes. Real loops settle in two.
_MOST_INNER_LEVELS = 2  # The passes over nested loops multiply, so loops around deeper nests make none.


class Carried(NamedTuple):
    """A value that goes from one trip to the next, by its positions."""

    input: int
    """It is the same in the node and in its body."""
    result: int
    """This is its place among the body's outputs."""
    output: int
    """This is its place among the node's outputs, which may end before it."""


def carried_values(node: Node) -> list[Carried]:
    """Returns none for any node but a well-formed Loop or Scan."""
    body, inputs = node.attributes.get("body"), len(node.inputs) - node.captures
    if node.domain or not isinstance(body, Graph) or len(body.inputs) != inputs:
        return []
    found = []
    if node.op_type == "Loop":
        found = [Carried(index + 2, index + 1, index) for index in range(inputs - 2)]
    elif node.op_type == "Scan" and node.opset >= 9 and node.attributes.get("num_scan_inputs", 0) > 0:
        found = [Carried(index, index, index) for index in range(inputs - node.attributes["num_scan_inputs"])]
    return found if all(c.result < len(body.outputs) and node.inputs[c.input] for c in found) else []


def _loop_levels(graph: Graph) -> int:
    levels = (
        _loop_levels(body) + (node.op_type != "If") for node in graph.nodes for body in node.subgraphs()
    )
    return max(levels, default=0)


def _forget_shapes(body: Graph) -> None:
    for graph in body.walk():
        for node in graph.nodes:
            for value in node.outputs:
                value.shape = value.elements = None
            for carried in carried_values(node):
                node.attributes["body"].inputs[carried.input].shape = None


def _agreed(claimed: tuple[Dim | None, ...] | None, found: Shape | None) -> tuple[Dim | None, ...] | None:
    if claimed is None or found is None or len(claimed) != len(found):
        return None
    return tuple(size if size == other else None for size, other in zip(claimed, found, strict=True))


def infer_carried_shapes(node: Node, infer: Callable[[Graph], None]) -> None:
    """Proves by induction which sizes of the carried values are the same in every trip.

    It starts from the initial values' shapes, and gives up each size that the body may change.
    """
    carried = carried_values(node)
    claims: list[tuple[Dim | None, ...] | None] = [node.input(each.input).shape for each in carried]
    if all(claim is None for claim in claims):
        return
    body: Graph = node.attributes["body"]
    if _loop_levels(body) > _MOST_INNER_LEVELS:
        return
    for passes in range(_MOST_PASSES + 1):
        if passes == _MOST_PASSES:
            claims = [None] * len(claims)
        for each, claim in zip(carried, claims, strict=True):
            sizes = (Symbolic.fresh() if size is None else size for size in claim or ())
            body.inputs[each.input].shape = None if claim is None else tuple(sizes)
        _forget_shapes(body)
        infer(body)
        proven = [
            _agreed(claim, body.outputs[c.result].shape) for c, claim in zip(carried, claims, strict=True)
        ]
        if proven == claims:
            return
        claims = proven


def _is_passed_on(given: Value, result: Value, may_skip: Callable[[Node], bool]) -> bool:
    while (node := result.producer) and (node.domain, node.op_type) == ("", "Identity") and may_skip(node):
        result = node.input(0)
    return result is given


def capture_invariants(graph: Graph, node: Node, may_skip: Callable[[Node], bool]) -> None:
    """Turns each carried value that the body only passes on into a capture. tf2onnx carries weights so."""
    for each in reversed(carried_values(node)):
        body: Graph = node.attributes["body"]
        inner, initial = body.inputs[each.input], node.input(each.input)
        if not _is_passed_on(inner, body.outputs[each.result], may_skip):
            continue
        del body.inputs[each.input]
        del body.declared_input_shapes[each.input : each.input + 1]
        del body.declared_shapes[each.result : each.result + 1]
        body.set_outputs(value for index, value in enumerate(body.outputs) if index != each.result)
        body.captured[node.captures] = inner
        node.inputs.append(node.inputs.pop(each.input))
        node.captures += 1
        if each.output < len(node.outputs):
            graph.redirect(node.outputs.pop(each.output), initial)


def share_with_bodies(node: Node) -> None:
    """Gives the bodies each captured value that has become a constant, and the shapes of the others."""
    first = len(node.inputs) - node.captures
    captures = node.inputs[first:]
    kept: dict[int, int] = {}  # These are the new positions, by the old ones.
    for position, outer in enumerate(captures):
        if outer is not None and outer.constant is None:
            kept[position] = len(kept)
    for body in node.subgraphs():
        for position, inner in body.captured.items():
            outer = node.input(first + position)
            if outer.constant is not None:
                body.redirect(inner, Value.of(outer.constant, inner.name))
            elif inner.shape is None:
                inner.shape = outer.shape
                inner.mark_changed()
        body.captured = {kept[old]: inner for old, inner in body.captured.items() if old in kept}
    node.inputs[first:] = [captures[position] for position in kept]
    node.captures = len(kept)
    for outer in captures:
        if outer is not None and outer not in node.inputs:
            outer.readers.pop(node, None)
