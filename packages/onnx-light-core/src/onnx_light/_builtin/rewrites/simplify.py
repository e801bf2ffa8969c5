"""Folds constants, drops what does nothing, merges equal nodes, and inlines an If whose branch is known."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnx_light import DType, Editor, Node, Symbolic, Trait, Value

from .dims import DOMAIN, DimensionSource
from .expand import expand_to_native
from .fold import Folder, has_constant_inputs
from .movement import operand_of_stack, simpler_transpose, simpler_view

_SHAPE_TYPES = frozenset([DType.INT64, DType.BOOL])
_LARGEST_COMPARED = 16  # Constants with more elements count as equal only if they are the same value.


def simplify(editor: Editor) -> None:
    while _sweep(editor):
        pass


def _sweep(editor: Editor) -> bool:
    """Returns whether it has added nodes that it has not seen yet."""
    has_new_nodes = False
    dimensions, folder = DimensionSource(editor), Folder(editor)
    seen: dict[Hashable, Node] = {}
    for value in editor.inputs:
        dimensions.record(value)
    for node in editor.nodes():
        if not node.domain and node.outputs and not _is_guarded(editor, node):
            if not node.is_inferred and _may_infer_more(node):
                editor.infer(node)
            if _spell_out(editor, node):
                has_new_nodes = True
                continue
            node = _respelled(editor, node)
            if folder.fold(node) or _merge_with_equal(editor, node, seen):
                continue
            new = _simpler(editor, node, dimensions)
            if new is not None and editor.replace(node.outputs[0], new):
                dimensions.record(new)
                continue
        elif node.domain == DOMAIN and dimensions.read_from_origins(node):
            continue
        for value in node.outputs:
            dimensions.record(value)
    return has_new_nodes


def _spell_out(editor: Editor, node: Node) -> bool:
    """Replaces a node by parts that the fusions know. Returns whether it did."""
    if node.op_type == "Einsum":
        return bool(expand_to_native(editor, node)) or node not in editor
    return node.op_type == "If" and _inline_known_branch(editor, node)


def _inline_known_branch(editor: Editor, node: Node) -> bool:
    condition = node.input(0).constant if len(node.inputs) == 1 + node.captures else None
    if condition is None or condition.size != 1:
        return False
    name = "then_branch" if condition.item() else "else_branch"
    branch = node.attributes.get(name)
    if branch not in node.subgraphs() or branch.inputs or len(branch.outputs) < len(node.outputs):
        return False  # The node is malformed, which its kernel reports.
    editor.inline_subgraph(node, name)
    return True


def _is_guarded(editor: Editor, node: Node) -> bool:
    guard = editor.guard(node)
    if guard and has_constant_inputs(node):
        editor.note(node, f"{guard} displaced constant folding")
    return bool(guard)


def _may_infer_more(node: Node) -> bool:
    """Returns whether folded inputs could settle a shape, or the contents of a tensor made from shapes."""
    for value in node.outputs:
        if value.shape is None or value.dtype in _SHAPE_TYPES:
            return True
        for dim in value.shape:
            if isinstance(dim, Symbolic) and dim.is_anonymous:
                return True
    return False


def _holds(value: Value | None, number: float) -> bool:
    constant = value.constant if value else None
    return constant is not None and constant.size == 1 and bool(constant.item() == number)


def _does_nothing(node: Node, x: Value) -> bool:
    result = node.outputs[0]
    match node.op_type:
        case "Identity":
            return True
        case "Dropout":
            training_mode = node.optional(2)
            return training_mode is None or _holds(training_mode, 0)
        case "Cast" | "CastLike":
            # A cast to FLOAT8E5M2 saturates infinities, even its own.
            return x.dtype == result.dtype and x.dtype not in (DType.UNDEFINED, DType.FLOAT8E5M2)
        case "Mul" | "Div":
            return _holds(node.optional(1), 1) and x.shape is not None and x.shape == result.shape
        case "Expand":
            return x.shape is not None and x.shape == result.shape
    return False


def _simpler(editor: Editor, node: Node, dimensions: DimensionSource) -> Value | None:
    """Returns a cheaper way to the node's first output, if the others are unused."""
    result, op_type = node.outputs[0], node.op_type
    if not node.inputs or any(value.uses for value in node.outputs[1:]):
        return None
    if result.elements is not None and (sizes := dimensions.tensor(result.elements, scalar=not result.shape)):
        if result.dtype == DType.INT64:
            return sizes
        if sizes.constant is not None:
            return Value.of(sizes.constant.astype(bool))
    x = node.optional(0)
    if x is None or _does_nothing(node, x):
        return x
    if op_type == "Transpose":
        return simpler_transpose(editor, node)
    if op_type in ("Gather", "Squeeze") and (operand := operand_of_stack(node)):
        return operand
    if Trait.VIEW in node.traits:
        return simpler_view(editor, node, dimensions)
    return None


def _respelled(editor: Editor, node: Node) -> Node:
    """Returns the node, or the form with faster kernels that took its place and that folding uses too."""
    new = None
    if node.op_type == "CastLike" and (dtype := node.outputs[0].dtype):
        new = editor.op("Cast", node.input(0), opset=node.opset, to=int(dtype), **node.attributes)
    elif node.op_type in ("Softmax", "LogSoftmax") and node.opset < 13:
        # The old operator flattens the axes from `axis` on, which changes nothing if that is the last one.
        x, axis = node.input(0), node.attribute("axis")
        if axis == -1 or axis + 1 == x.rank:
            new = editor.op(node.op_type, x, axis=-1)
    return new.producer if new and new.producer and editor.replace(node.outputs[0], new) else node


def _contents(item: object) -> Hashable:
    """Returns a key for an attribute or a constant. It tells 0.0 from -0.0, and 1 from 1.0."""
    return (item.dtype, item.shape, item.tobytes()) if isinstance(item, np.ndarray) else repr(item)


def _identity(value: Value | None) -> Hashable:
    if value is None or value.constant is None or value.dtype == DType.STRING:
        return value
    return value if value.constant.size > _LARGEST_COMPARED else _contents(value.constant)


def _merge_with_equal(editor: Editor, node: Node, seen: dict[Hashable, Node]) -> bool:
    # Each reader of a quantized weight keeps its own DequantizeLinear, so that it can be fused with it.
    if Trait.RANDOM in node.traits or node.op_type == "DequantizeLinear" or node.subgraphs():
        return False
    attributes = tuple((name, _contents(value)) for name, value in sorted(node.attributes.items()))
    given_outputs = tuple(bool(value.name) for value in node.outputs)
    key = node.op_type, node.opset, tuple(map(_identity, node.inputs)), attributes, given_outputs
    earlier = seen.get(key)
    if earlier is None or earlier not in editor:
        seen[key] = node
        return False
    editor.merge(node, earlier)
    return True
