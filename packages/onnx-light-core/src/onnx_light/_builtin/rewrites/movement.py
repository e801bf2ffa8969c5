"""Shorter ways through chains of Transposes and Reshapes. Each function returns a new value or None."""

from __future__ import annotations

from onnx_light import Editor, Node, Trait, Value
from onnx_light.patterns import op, value

from .dims import DimensionSource

# Exporters swap the last two axes of a tensor with its leading axes flattened, and then unflatten them.
_FLATTENED = op("Reshape", value("whole"), value("target"), shared=True).named("flat")
_SWAPPED = op("Transpose", _FLATTENED, perm=[0, 2, 1], shared=True)


def _permutation(node: Node | None) -> list[int] | None:
    """Returns the order of the axes if the node is a valid Transpose."""
    if node is None or node.domain or node.op_type != "Transpose":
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
