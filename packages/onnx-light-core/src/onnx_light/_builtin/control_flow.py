"""The native kernels of If, Loop and Scan. The executor has their loops, and this describes a node to it.

Such a kernel answers an offer with a function, which makes the step once the node's bodies are plans.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.dtypes import DType
from .._base.errors import Decline
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN
from .._graph import Node, Value
from .._native import Prepared, if_step, loop_step, scan_step


def _own_inputs(node: Node) -> int:
    return len(node.inputs) - node.captures


def _body(node: Node, attribute: str) -> tuple[Any, ...]:
    return node.attributes[attribute].as_body(_own_inputs(node))


def _require_numbers(values: Sequence[Value | None], what: str) -> None:
    if any(value is None or value.dtype in (DType.UNDEFINED, DType.STRING) for value in values):
        raise Decline(f"its {what} are not known to be tensors of numbers")


def _along(node: Node, kind: str, count: int) -> list[tuple[int, bool]]:
    """Returns the axis of each scan input or output, and whether it goes backwards."""
    axes = node.attributes.get(f"scan_{kind}_axes") or [0] * count
    directions = node.attributes.get(f"scan_{kind}_directions") or [0] * count
    if len(axes) != count or len(directions) != count:
        raise ValueError(f"scan_{kind}_axes and scan_{kind}_directions must have {count} entries")
    return [(axis, bool(backward)) for axis, backward in zip(axes, directions, strict=True)]


def _scan_outputs(node: Node, first: int) -> list[tuple[Any, ...]]:
    types = node.attributes["body"].output_types[first:]
    return [(*along, *item) for along, item in zip(_along(node, "output", len(types)), types, strict=True)]


def _require_bodies(node: Node, *names: str) -> None:
    if not all(hasattr(node.attributes.get(name), "outputs") for name in names):
        raise Decline(f"it needs a graph as {' and '.join(names)}")


def _offer_if(node: Node) -> Callable[[], Prepared]:
    _require_bodies(node, "then_branch", "else_branch")
    return lambda: if_step(
        _own_inputs(node), len(node.outputs), _body(node, "then_branch"), _body(node, "else_branch")
    )


def _offer_loop(node: Node) -> Callable[[], Prepared]:
    _require_bodies(node, "body")
    inputs = _own_inputs(node)
    first_scanned = 1 + max(inputs - 2, 0)
    _require_numbers(node.attributes["body"].outputs[first_scanned:], "scan outputs")
    return lambda: loop_step(
        inputs, len(node.outputs), _body(node, "body"), _scan_outputs(node, first_scanned)
    )


def _offer_scan(node: Node) -> Callable[[], Prepared]:
    _require_bodies(node, "body")
    inputs, sequences = _own_inputs(node), node.attributes.get("num_scan_inputs", 0)
    if not 1 <= sequences <= inputs:
        raise ValueError(f"num_scan_inputs is {sequences}, and the node has {inputs} inputs")
    states = inputs - sequences
    _require_numbers(node.inputs[states:inputs], "scan inputs")
    _require_numbers(node.attributes["body"].outputs[states:], "scan outputs")
    walked = _along(node, "input", sequences)
    return lambda: scan_step(
        inputs, len(node.outputs), _body(node, "body"), walked, _scan_outputs(node, states)
    )


KERNELS = [
    Kernel(offer, op_type, library=BUILTIN, implementation="portable", since=since, native=True)
    for offer, op_type, since in [(_offer_if, "If", 1), (_offer_loop, "Loop", 1), (_offer_scan, "Scan", 9)]
]
