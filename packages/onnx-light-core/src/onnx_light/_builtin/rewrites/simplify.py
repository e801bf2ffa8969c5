"""The core's one rewrite: a sweep that folds, drops what does nothing, and shares what is computed twice."""

from __future__ import annotations

from collections.abc import Hashable

from ..._base.dtypes import DType
from ..._graph import Node, Value
from ..._graph.dims import is_anonymous
from ..._graph.graph import contents, source
from ..._infer.elements import DTYPES
from ..._infer.reshape import flatten_before_swap, swapped_matrices
from ..._rewrite import Editor
from .dims import DimensionSource
from .fold import RANDOM, Folder

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def simplify(editor: Editor) -> None:
    graph, dimensions, folder = editor._graph, DimensionSource(editor), Folder(editor)
    seen: dict[Hashable, Node] = {}
    for value in (*graph.inputs, *graph.captured.values()):
        dimensions.meet(value)
    for node in editor.nodes():
        guard = not node.domain and editor._kernels.guard(node, editor._library)
        if guard and all(value is None or value.constant is not None for value in node.inputs):
            node.notes = tuple(dict.fromkeys((*node.notes, f"{guard} displaced constant folding")))
        if not node.domain and node.outputs and not guard:
            _refresh(editor, node)
            results = list(node.outputs)
            if folder.fold(node) or _share(editor, node, seen):
                continue
            new = _simpler(editor, node, dimensions)
            if new is not None and editor.replace(results[0], new):
                dimensions.meet(new)
                continue
        for value in node.outputs:
            dimensions.meet(value)


def _refresh(editor: Editor, node: Node) -> None:
    """Infers again where that may tell more now that inputs have been folded."""
    for value in node.outputs:
        if value.shape is None or value.dtype in DTYPES or any(map(is_anonymous, value.shape)):
            editor._inference.infer(node)
            return


def _only(value: Value | None, number: float) -> bool:
    return bool(
        value and value.constant is not None and value.constant.size == 1 and value.constant.item() == number
    )


def _simpler(editor: Editor, node: Node, dimensions: DimensionSource) -> Value | None:
    """A cheaper way to the node's first output, where the others are unused."""
    result, op_type = node.outputs[0], node.op_type
    if not node.inputs or any(value.uses for value in node.outputs[1:]):
        return None
    if result.elements is not None and (
        tensor := dimensions.tensor(result.elements, scalar=not result.shape)
    ):
        if result.dtype == DType.INT64:
            return tensor
        if tensor.constant is not None:
            return Value.of(tensor.constant.astype(bool))
    x = node.optional(0)
    if x is None:
        return None
    same_shape = x.shape is not None and x.shape == result.shape
    if op_type == "Identity" or (op_type == "Dropout" and (len(node.inputs) < 3 or _only(node.inputs[2], 0))):
        return x
    if op_type in ("Cast", "CastLike") and x.dtype and x.dtype == result.dtype:
        return x
    if op_type == "CastLike" and result.dtype:
        return editor.op("Cast", x, opset=node.opset, to=int(result.dtype), **node.attributes)
    if op_type in ("Mul", "Div") and same_shape and _only(node.inputs[1], 1):
        return x
    if op_type == "Expand" and same_shape:
        return x
    if op_type == "Transpose":
        return _transpose(editor, node)
    if op_type in _RESHAPES:
        return _reshape(editor, node, dimensions)
    if op_type in ("Softmax", "LogSoftmax") and node.opset < 13:
        axis = node.attributes.get("axis", 1)
        return editor.op(op_type, x, axis=-1) if axis == -1 or axis + 1 == x.rank else None
    return None


def _permutation(node: Node) -> list[int] | None:
    rank = node.input(0).rank
    order = node.attributes.get("perm", None if rank is None else list(range(rank))[::-1])
    return (
        order
        if order is not None and sorted(order) == list(range(len(order) if rank is None else rank))
        else None
    )


def _transpose(editor: Editor, node: Node) -> Value | None:
    x, order = node.input(0), _permutation(node)
    if order is None:
        return None
    before = source(x, "Transpose")
    first = _permutation(before) if before else None
    if before and first and len(first) == len(order):
        x, order = before.input(0), [first[axis] for axis in order]
    if order == sorted(order) and x.rank == len(order):
        return x
    return None if x is node.input(0) else editor.op("Transpose", x, perm=order)


def _reshape(editor: Editor, node: Node, dimensions: DimensionSource) -> Value | None:
    x, shape = node.input(0), node.outputs[0].shape
    if shape is None:
        return None
    if x.shape == shape:
        return x
    before = source(x, *_RESHAPES)
    if before and x.uses == 1:
        x = before.input(0)
        if x.shape == shape:
            return x
        target = dimensions.tensor(shape)
        return editor.op("Reshape", x, target, allowzero=1) if target else None
    whole = swapped_matrices(node) or _swapped_by_shapes(node)
    if whole is None:
        return None
    rank = len(shape)
    swapped = editor.op("Transpose", whole, perm=[*range(rank - 2), rank - 1, rank - 2])
    return (swapped.producer and _transpose(editor, swapped.producer)) or swapped


def _swapped_by_shapes(node: Node) -> Value | None:
    """As `swapped_matrices`, where the shapes are known, however the targets are spelled."""
    flatten = flatten_before_swap(node)
    whole, flat = (flatten.input(0).shape, flatten.outputs[0].shape) if flatten else (None, None)
    if flatten and whole and flat and len(flat) == 3 and whole[-2:] == flat[1:]:
        return flatten.input(0) if node.outputs[0].shape == (*whole[:-2], whole[-1], whole[-2]) else None
    return None


def _key(value: Value | None) -> Hashable:
    if value is None or value.constant is None or value.constant.size > 16 or value.dtype == DType.STRING:
        return value
    return contents(value.constant)


def _share(editor: Editor, node: Node, seen: dict[Hashable, Node]) -> bool:
    if node.op_type in RANDOM or node.subgraphs():
        return False
    attributes = tuple((name, contents(value)) for name, value in sorted(node.attributes.items()))
    named = tuple(bool(value.name) for value in node.outputs)
    key = node.op_type, node.opset, tuple(map(_key, node.inputs)), attributes, named
    twin = seen.get(key)
    # Each reader of a quantized weight keeps its own DequantizeLinear, so that it can be fused with it.
    if twin is None or twin not in editor._graph.nodes or node.op_type == "DequantizeLinear":
        seen[key] = node
        return False
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        editor._graph.redirect(old, new)
    twin.sources += node.sources * (len(twin.sources) < 64)
    editor._graph.prune([node])
    return True
