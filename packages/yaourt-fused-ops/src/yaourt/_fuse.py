"""Replaces groups of standard operators by fused ones."""

from __future__ import annotations

import onnx
from onnx import helper

from ._operators import DOMAIN
from ._patterns import ending_at
from ._protos import (
    Body,
    copy_of,
    discard,
    nested,
    output_names,
    reads,
    set_nodes,
    subgraphs,
    typed_graph,
)
from ._scope import Scope, is_standard

Slots = list[onnx.NodeProto | None]  # a graph's nodes in order, None where one was swallowed


def _fuse_chains(scope: Scope) -> Slots:
    """Works from the outputs back, so that a chain is seen whole before any part of it."""
    slots: Slots = list(scope.nodes)
    for index in reversed(range(len(slots))):
        if (node := slots[index]) is None or (fusion := ending_at(node, scope)) is None:
            continue
        slots[index] = helper.make_node(
            fusion.op_type, fusion.inputs, node.output, name=node.name, domain=DOMAIN, **fusion.attributes
        )
        for swallowed in fusion.swallowed:
            slots[scope.position[swallowed.output[0]]] = None
    return slots


def _fuse_siblings(slots: Slots, scope: Scope) -> None:
    """Pairs two Adds, or two Muls, that share an input, where one can move to the other's place."""
    made = dict(scope.position)
    first_read: dict[str, int] = {}
    for index, node in enumerate(slots):
        for name in reads(node) if node else ():
            first_read.setdefault(name, index)

    waiting: dict[tuple[str, str], int] = {}  # the latest unpaired node of each type that reads each value
    for late, second in enumerate(slots):
        if second is None or not (is_standard(second, "Add") or is_standard(second, "Mul")):
            continue
        if second.attribute or len(second.input) != 2 or not scope.may_be_float(second.output[0]):
            continue
        for shared, other in (second.input, second.input[::-1]):
            early = waiting.get((second.op_type, shared))
            if early is None or (first := slots[early]) is None or first.domain == DOMAIN:
                continue
            if made.get(other, -1) < early:
                place = early
            elif first_read.get(first.output[0], len(slots)) > late:
                place = late
            else:
                continue
            inputs = [shared, first.input[1] if first.input[0] == shared else first.input[0], other]
            outputs = [first.output[0], second.output[0]]
            slots[early] = slots[late] = None
            op_type = f"{second.op_type}SharedInput"
            slots[place] = helper.make_node(op_type, inputs, outputs, name=first.name, domain=DOMAIN)
            made |= dict.fromkeys(outputs, place)
            first_read[other] = min(first_read[other], place)
            break
        else:
            waiting |= {
                (second.op_type, name): late for name in second.input if scope.constants.get(name) is None
            }


def _fuse_body(body: Body, typed: Body, outer: Scope | None) -> None:
    scope = Scope(body, typed, outer)
    for node, typed_node in zip(body.node, typed.node, strict=True):
        for graph, typed_subgraph in zip(subgraphs(node), subgraphs(typed_node), strict=True):
            _fuse_body(graph, typed_subgraph, scope)
    slots = _fuse_chains(scope)
    _fuse_siblings(slots, scope)
    nodes = [node for node in slots if node is not None]

    still_read = {*output_names(body), *(name for node in nodes for name in reads(node))}
    absorbed = {
        name for name in scope.readers.keys() - still_read if scope.constants.maps[0].get(name) is not None
    }
    nodes = [node for node in nodes if absorbed.isdisjoint(node.output)]
    gone = absorbed | (scope.position.keys() - {name for node in nodes for name in node.output})
    set_nodes(body, nodes)
    discard(body.value_info, lambda value: value.name in gone)
    if isinstance(body, onnx.GraphProto):
        discard(body.initializer, lambda weight: weight.name in gone)


def fuse_model(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy_of(model)
    _fuse_body(model.graph, typed_graph(model), None)
    for function in model.functions:
        _fuse_body(function, function, None)

    # A runtime that inlines a function looks for the function's domains among the model's.
    users = [function for function in model.functions if _has_fused_nodes(function)]
    owners: list[onnx.ModelProto | onnx.FunctionProto] = (
        [model, *users] if users or _has_fused_nodes(model.graph) else []
    )
    for owner in owners:
        if all(entry.domain != DOMAIN for entry in owner.opset_import):
            owner.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return model


def _has_fused_nodes(root: Body) -> bool:
    return any(node.domain == DOMAIN for body in nested(root) for node in body.node)
