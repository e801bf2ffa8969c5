"""Runs any connected set of float element-wise nodes as one program, in one pass over memory."""

from __future__ import annotations

from onnx_light import DType, Editor, Node, Rewrite, Schema, Value

from .. import order
from ..matching import DOMAIN, broadcast
from .operations import Operation, operation

_MOST_INPUTS, _MOST_OPERATIONS = 8, 24  # as in program.h


def _repeats(value: Value, result: Value) -> bool:
    """Whether it is known to be broadcast, so that computing it for each element would be a waste."""
    if value.shape is None or result.shape is None:
        return False
    padded = (1,) * (len(result.shape) - len(value.shape)) + value.shape
    return any(dim == 1 and whole != 1 for dim, whole in zip(padded, result.shape, strict=False))


def _inputs(group: dict[Node, Operation]) -> list[Value]:
    operands = (value for found in group.values() for value in found.operands)
    return list(dict.fromkeys(value for value in operands if value.producer not in group))


def _group(editor: Editor, last: Node, found: Operation, taken: set[Node]) -> dict[Node, Operation]:
    """The nodes whose results only `last` needs, consumers first."""
    group = {last: found}
    grown = True
    while grown and len(group) < _MOST_OPERATIONS:
        grown = False
        for value in _inputs(group):
            node = value.producer
            if (
                node is None
                or node in taken
                or value.uses > _MOST_OPERATIONS
                or not (before := operation(node))
            ):
                continue
            inside = sum(consumer in group for consumer in value.consumers)
            if inside != value.uses or _repeats(value, last.outputs[0]) or not editor.may_remove(node):
                continue
            if len(_inputs(group | {node: before})) <= _MOST_INPUTS:
                group[node], grown = before, True
                break
    return group


def element_wise_chain(editor: Editor) -> None:
    taken: set[Node] = set()
    for last in reversed(list(editor.nodes())):
        if last in taken or not (found := operation(last)):
            continue
        group = _group(editor, last, found, taken)
        if len(group) < 2:
            continue
        steps, inputs = list(reversed(group.items())), _inputs(group)
        numbers = {value: i for i, value in enumerate([*inputs, *(node.outputs[0] for node, _ in steps)])}
        fused = editor.op(
            "Elementwise",
            *inputs,
            domain=DOMAIN,
            operations=[step.name for _, step in steps],
            operands=[numbers[step.operands[i]] for _, step in steps for i in (0, -1)],
            parameters=[parameter for _, step in steps for parameter in (step.alpha, step.beta)],
        )
        if editor.replace(last.outputs[0], fused):
            taken.update(group)


def expand_plugin_operators(editor: Editor) -> None:
    """Other plugins' fused operators become standard nodes, which the chains then fuse for real."""
    for node in editor.nodes():
        floats = node.domain and all(value and value.dtype == DType.FLOAT for value in node.inputs)
        if floats and (outputs := editor.expand(node)):
            editor.replace(node.outputs, outputs[: len(node.outputs)])


REWRITES = [
    Rewrite("expand_plugin_operators", expand_plugin_operators, order.CANONICAL - 1),
    Rewrite("element_wise_chain", element_wise_chain, order.CHAIN),
]
SCHEMAS = [
    Schema(
        "Elementwise", DOMAIN, lambda node: [(DType.FLOAT, broadcast(*(v.shape for v in node.inputs if v)))]
    )
]
