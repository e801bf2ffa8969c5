"""Writes fused operators as standard ONNX."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from onnx_light import DType, Editor, Node, OnnxLightError, Rewrite, Value, rewrite_model

from ._compute import scalar
from ._errors import node_error
from ._formulas import FORMULAS, Term
from ._operators import DOMAIN, OPERATORS
from ._plugin import SCHEMAS, check

# The first opsets in which the standard operators behave as they are used here.
_BROADCASTING_SINCE = 7
_SINCE = {"ReplaceZero": 11, "Rotary": 11, "TriMatrix": 11}
_REDUCTION_SINCE = {"none": 11, "add": 16, "mul": 16, "min": 18, "max": 18}
_CAST_LIKE_SINCE = 15
_AXES_AS_INPUT_SINCE = 13
_NUM_OUTPUTS_SINCE = 18


class _Spelling:
    """The builder that makes the standard nodes for one fused node, at the model's opset if it can."""

    def __init__(self, editor: Editor, node: Node) -> None:
        needed = _SINCE.get(node.op_type, _BROADCASTING_SINCE)
        if node.op_type.endswith("ScatterNDOfShape"):
            needed = _REDUCTION_SINCE[node.attributes.get("reduction", "add")]
        self.opset, self._editor = max(editor.opset, needed), editor

    def __call__(self, op_type: str, *inputs: Term, **attributes: Any) -> Term:
        return self._editor.op(op_type, *inputs, opset=self.opset, **attributes)

    def along(self, axis: int, op_type: str, x: Term, **attributes: Any) -> Term:
        if self.opset < _AXES_AS_INPUT_SINCE:
            return self(op_type, x, axes=[axis], **attributes)
        return self(op_type, x, _integers([axis]), **attributes)

    def scalar(self, value: float, like: Value) -> Term:
        if like.dtype:
            return scalar(value, like.dtype.numpy)
        return self._editor.op("CastLike", np.float32(value), like, opset=max(self.opset, _CAST_LIKE_SINCE))


def _integers(value: int | list[int]) -> Term:
    return np.array(value, np.int64)


def _rotary(op: _Spelling, x: Term, splits: Term = None, *, side: str = "left") -> Term:
    count = 2 if op.opset >= _NUM_OUTPUTS_SINCE else None
    first, second = op("Split", x, outputs=2, axis=-1, num_outputs=count).producer.outputs
    halves = (second, op("Neg", first)) if side == "left" else (op("Neg", second), first)
    return op("Concat", *halves, axis=-1)


def _tri_matrix(op: _Spelling, shape: Term, csts: Term) -> Term:
    zero, one, shape = _integers(0), _integers(1), op("Cast", shape, to=int(DType.INT64))
    rows, columns = (op("Range", zero, op("Gather", shape, axis), one) for axis in (zero, one))
    side_of_diagonal = op("Sign", op("Sub", columns, op.along(1, "Unsqueeze", rows)))
    return op("Gather", csts, op("Add", side_of_diagonal, one))


def _scatter(
    op: _Spelling, shape: Term, indices: Term, updates: Term, *, reduction: str = "add", **_: Any
) -> Term:
    zeros = op("Expand", op.scalar(0, updates), op("Cast", shape, to=int(DType.INT64)))
    indices = op("Cast", indices, to=int(DType.INT64))
    return op("ScatterND", zeros, indices, updates, reduction=None if reduction == "none" else reduction)


def _masked_scatter(
    op: _Spelling, shape: Term, indices: Term, updates: Term, *, maskedValue: int = -1, **rest: Any
) -> Term:
    # With a leading axis, a lone index tuple has a position too.
    indices = op.along(0, "Unsqueeze", op("Cast", indices, to=int(DType.INT64)))
    masked = op("Cast", op("Equal", indices, _integers(maskedValue)), to=int(DType.INT64))
    keep = op("Equal", op.along(-1, "ReduceSum", masked, keepdims=1), _integers(0))
    coordinates = op("Slice", op("NonZero", keep), _integers([0]), _integers([-1]))
    positions = op("Transpose", coordinates, perm=[1, 0])
    updates = op("GatherND", op.along(0, "Unsqueeze", updates), positions)
    return _scatter(op, shape, op("GatherND", indices, positions), updates, **rest)


_SPELLINGS: dict[str, Callable[..., Any]] = {
    **FORMULAS,
    "Transpose2DCastFP16": lambda op, x: op("Cast", op("Transpose", x, perm=[1, 0]), to=int(DType.FLOAT16)),
    "Transpose2DCastFP32": lambda op, x: op("Cast", op("Transpose", x, perm=[1, 0]), to=int(DType.FLOAT)),
    "Rotary": _rotary,
    "TriMatrix": _tri_matrix,
    "ScatterNDOfShape": _scatter,
    "MaskedScatterNDOfShape": _masked_scatter,
}


def _spell_out(editor: Editor) -> None:
    for node in editor.nodes():
        if node.domain != DOMAIN:
            continue
        try:
            if node.op_type not in OPERATORS:
                raise ValueError(f"{DOMAIN} has no such operator")
            check(node)
            result = _SPELLINGS[node.op_type](_Spelling(editor, node), *node.inputs, **node.attributes)
        except ValueError as error:
            raise node_error(node, error) from None
        results = result if isinstance(result, tuple) else (result,)
        editor.replace(node.outputs, results[: len(node.outputs)])


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields these nodes and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph.node)


def _fused_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return [node for body in bodies for node in _nodes(body) if node.domain == DOMAIN]


def _inlined(original: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's inliner ignores default attributes, so each call is given them first, outermost call first."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for _ in original.functions:
        called = {
            (node.domain, node.op_type) for function in model.functions for node in _nodes(function.node)
        }
        outermost = [f for f in model.functions if (f.domain, f.name) not in called]
        if not outermost:
            break
        defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in outermost}
        for node in _nodes(model.graph.node):
            given = {attribute.name for attribute in node.attribute}
            missing = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(attribute for attribute in missing if attribute.name not in given)
        model = onnx.inliner.inline_selected_functions(model, [(f.domain, f.name) for f in outermost])
    return model


def _unfused(model: onnx.ModelProto) -> onnx.ModelProto:
    model = rewrite_model(model, [Rewrite("unfuse", _spell_out)], SCHEMAS)
    for node in _fused_nodes(model):
        raise node_error(node, "an attribute cannot be read, or the declared type of an output is wrong")
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for entry in [entry for entry in imports if entry.domain == DOMAIN]:
            imports.remove(entry)
    return model


def unfuse_model(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return _unfused(model)
    except OnnxLightError:
        if not isinstance(model, onnx.ModelProto) or not model.functions:
            raise
    # A node that takes an attribute from its function can be spelled out, or converted, only for each caller.
    return _unfused(_inlined(model))
