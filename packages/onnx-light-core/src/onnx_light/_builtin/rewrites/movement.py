"""Shorter ways through Transposes, Reshapes and stacks. Each function returns a new value or None."""

from __future__ import annotations

from typing import TypeGuard

from onnx_light import Editor, Node, Trait, Value
from onnx_light.patterns import op, value

from .dims import DimensionSource

# Exporters swap the last two axes of a tensor with its leading axes flattened, and then unflatten them.
_FLATTENED = op("Reshape", value("whole"), value("target"), shared=True).named("flat")
_SWAPPED = op("Transpose", _FLATTENED, perm=[0, 2, 1], shared=True)


def _permutation(node: Node | None) -> list[int] | None:
    """Returns the order of the axes if the node is a valid Transpose."""
    if not _is_standard(node, "Transpose"):
        return None
    rank = node.input(0).rank
    order: list[int] | None = node.attributes.get("perm")
    if order is None:
        return None if rank is None else list(reversed(range(rank)))
    return order if sorted(order) == list(range(len(order) if rank is None else rank)) else None


def simpler_transpose(editor: Editor, node: Node) -> Value | None:
    x, order = node.input(0), _permutation(node)
    if order is None:
        return None
    first = _permutation(x.producer)
    if x.producer and first and len(first) == len(order):
        x, order = x.producer.input(0), [first[axis] for axis in order]
    if order == sorted(order) and x.rank == len(order):
        return x
    return None if x is node.input(0) else editor.op("Transpose", x, perm=order)


def simpler_view(editor: Editor, node: Node, dimensions: DimensionSource) -> Value | None:
    x, shape = node.input(0), node.outputs[0].shape
    if shape is None:
        return None
    if x.shape == shape:
        return x
    if x.producer and Trait.VIEW in x.producer.traits and x.uses == 1 and x is x.producer.outputs[0]:
        x = x.producer.input(0)
        if x.shape == shape:
            return x
        target = dimensions.tensor(shape)
        return editor.op("Reshape", x, target, allowzero=1) if target else None
    whole = _batch_of_swapped_matrices(node)
    if whole is None:
        return None
    rank = len(shape)
    swapped = editor.op("Transpose", whole, perm=[*range(rank - 2), rank - 1, rank - 2])
    return (swapped.producer and simpler_transpose(editor, swapped.producer)) or swapped


def _batch_of_swapped_matrices(node: Node) -> Value | None:
    """Returns the tensor of which this node gives the last two axes swapped, if there is one."""
    match = _SWAPPED.match(node.input(0))
    shape = match["whole"].shape if match else None
    if match is None or shape is None or len(shape) < 2:
        return None
    *batch, rows, columns = shape
    if node.outputs[0].shape != (*batch, columns, rows):
        return None
    # A size of 0 in the target copies another size, but then the result is empty whatever happens between.
    for flat in (match["flat"].shape, match["target"].elements):
        if flat is not None and flat[1:] == (rows, columns):
            return match["whole"]
    return None


def _is_standard(node: Node | None, op_type: str) -> TypeGuard[Node]:
    return node is not None and not node.domain and node.op_type == op_type


def _stacked_operands(stack: Value) -> list[Value]:
    """Returns the tensors that were stacked along a new first axis to make this one, or nothing."""
    concat = stack.producer
    if not _is_standard(concat, "Concat") or concat.attribute("axis") != 0:
        return []
    operands = []
    for part in concat.inputs:
        lifting = part.producer if part else None
        if not _is_standard(lifting, "Unsqueeze") or lifting.ints("axes", 1) != [0]:
            return []
        operands.append(lifting.input(0))
    return operands


def operand_of_stack(node: Node) -> Value | None:
    """Returns the tensor that a Gather, or a Squeeze after a Split, takes back out of a stack."""
    x = node.input(0)
    if node.op_type == "Gather" and node.attribute("axis") == 0:
        operands, index = _stacked_operands(x), node.input(1).constant
        if index is not None and index.ndim == 0 and -len(operands) <= index < len(operands):
            return operands[int(index)]
    split = x.producer
    if node.op_type == "Squeeze" and node.ints("axes", 1) == [0] and _is_standard(split, "Split"):
        operands = _stacked_operands(split.input(0))
        is_one_each = all(part.shape and part.shape[0] == 1 for part in split.outputs)
        if split.attribute("axis") == 0 and is_one_each and len(operands) == len(split.outputs):
            return operands[split.outputs.index(x)]
    return None
