"""Runs any connected set of element-wise nodes as one program, in one pass over memory."""

from __future__ import annotations

from onnx_light import DType, Editor, Node, Rewrite, Schema, Trait, Value, broadcast

from ... import _cpu
from ..matching import DOMAIN, OutputTypes, is_float
from .operations import Operation, chain_operation

Chain = dict[Node, Operation]  # Each node comes before those whose results it reads.


def _is_broadcast(value: Value, result: Value) -> bool:
    """Returns whether the value is known to repeat, so that a chain would compute it many times over."""
    if value.shape is None or result.shape is None:
        return False
    padded = (1,) * (len(result.shape) - len(value.shape)) + value.shape
    return any(size == 1 and whole != 1 for size, whole in zip(padded, result.shape, strict=False))


def _inputs(chain: Chain) -> list[Value]:
    operands = (value for operation in chain.values() for value in operation.operands)
    return list(dict.fromkeys(value for value in operands if value.producer not in chain))


def _grow(editor: Editor, chain: Chain, result: Value, taken: set[Node]) -> bool:
    """Adds a node whose result only the chain reads, and returns whether there was one."""
    for value in _inputs(chain):
        node = value.producer
        if node is None or node in taken or value.uses > len(chain):
            continue
        if value.is_output or any(reader not in chain for reader in value.consumers):
            continue
        operation = chain_operation(node)
        if operation is None or _is_broadcast(value, result) or not editor.may_remove(node):
            continue
        if len(_inputs(chain | {node: operation})) <= _cpu.MAX_CHAIN_INPUTS:
            chain[node] = operation
            return True
    return False


def _program(editor: Editor, chain: Chain, result: Value) -> Value:
    nodes, inputs = list(reversed(chain)), _inputs(chain)
    operations = [chain[node] for node in nodes]
    # Operands are numbered: first the inputs, then the result of each operation.
    numbers = {value: i for i, value in enumerate([*inputs, *(node.outputs[0] for node in nodes)])}
    # Every operation lists as many operands as the widest has, and repeats its last one to get there.
    width = max(2, *(len(operation.operands) for operation in operations))
    listed = [(*step.operands, *step.operands[-1:] * width)[:width] for step in operations]
    return editor.op(
        "Elementwise",
        *inputs,
        domain=DOMAIN,
        operations=[operation.name for operation in operations],
        operands=[numbers[value] for operands in listed for value in operands],
        parameters=[number for operation in operations for number in (operation.alpha, operation.beta)],
        to=int(result.dtype),
    )


def _fuse_chains(editor: Editor) -> None:
    taken: set[Node] = set()
    for last in reversed(list(editor.nodes())):
        if last in taken or not (operation := chain_operation(last)):
            continue
        chain, result = {last: operation}, last.outputs[0]
        while len(chain) < _cpu.MAX_CHAIN_OPERATIONS and _grow(editor, chain, result, taken):
            pass
        if len(chain) > 1 and editor.replace(result, _program(editor, chain, result)):
            taken.update(chain)


def _expand_plugin_operators(editor: Editor) -> None:
    """Turns other plugins' fused operators into standard nodes, which the chains then fuse for real."""
    for node in editor.nodes():
        takes_floats = node.domain and all(value and is_float(value) for value in node.inputs)
        if takes_floats and (outputs := editor.expand(node)):
            editor.replace(node.outputs, outputs[: len(node.outputs)])


def _infer(node: Node) -> OutputTypes:
    return [(DType(node.attribute("to") or DType.FLOAT), broadcast(*(x.shape for x in node.inputs if x)))]


element_wise_chain = Rewrite("element_wise_chain", _fuse_chains)
expand_plugin_operators = Rewrite("expand_plugin_operators", _expand_plugin_operators)
SCHEMAS = [Schema("Elementwise", DOMAIN, _infer, traits=Trait.ELEMENT_WISE)]
