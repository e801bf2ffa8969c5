"""Writes fused operators as standard ONNX."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, helper, numpy_helper

from onnx_light import OnnxLightError

from ._compute import scalar
from ._errors import node_error
from ._formulas import FORMULAS
from ._operators import DOMAIN, OPERATORS
from ._protos import (
    STANDARD,
    Body,
    attributes_of,
    copy_of,
    discard,
    nested,
    output_names,
    reads,
    set_nodes,
    typed_graph,
)

_DEFAULT_OPSET = 18  # for a model that imports no standard operators
# The first opset in which an operator behaves as it is used here; 7 brought NumPy's broadcasting.
_SINCE = {"Equal": 11, "Split": 11, "Range": 11, "ScatterND": 11, "CastLike": 15}
_REDUCTION_SINCE = {"none": 11, "add": 16, "mul": 16, "min": 18, "max": 18}


class _OpsetTooOld(Exception):
    def __init__(self, needed: int) -> None:
        self.needed = needed


class _Writer:
    """The builder that writes NodeProtos. Its terms are value names."""

    def __init__(self, opset: int, names: Iterator[str]) -> None:
        self.opset, self._names = opset, names
        self.nodes: list[onnx.NodeProto] = []
        self.scalars: dict[str, tuple[float, onnx.NodeProto]] = {}  # with the fused node that needs each
        self.source = onnx.NodeProto()

    def require(self, opset: int) -> None:
        if self.opset < opset:
            raise _OpsetTooOld(opset)

    def several(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        self.require(_SINCE.get(op_type, 7))
        outputs = [next(self._names) for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name=outputs[0], **attributes))
        return outputs

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def integers(self, value: int | list[int]) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def along(self, axis: int, op_type: str, x: str, **attributes: Any) -> str:
        if self.opset < 13:
            return self(op_type, x, axes=[axis], **attributes)
        return self(op_type, x, self.integers([axis]), **attributes)

    def scalar(self, value: float, like: str) -> str:
        # ONNX infers no type past a fused node, so the type of `like` is known only once all are gone.
        # Until then a node that has the constant's type and rank stands in for it.
        name = self("ReduceMax", like, keepdims=0)
        self.scalars[name] = (value, self.source)
        return name


def _rotary(op: _Writer, x: str, splits: str = "", *, side: str = "left") -> str:
    first, second = op.several(2, "Split", x, axis=-1, **({"num_outputs": 2} if op.opset >= 18 else {}))
    halves = (second, op("Neg", first)) if side == "left" else (op("Neg", second), first)
    return op("Concat", *halves, axis=-1)


def _tri_matrix(op: _Writer, shape: str, csts: str) -> str:
    zero, one, shape = op.integers(0), op.integers(1), op("Cast", shape, to=TensorProto.INT64)
    rows, columns = (op("Range", zero, op("Gather", shape, axis), one) for axis in (zero, one))
    return op("Gather", csts, op("Add", op("Sign", op("Sub", columns, op.along(1, "Unsqueeze", rows))), one))


def _scatter(op: _Writer, shape: str, indices: str, updates: str, *, reduction: str = "add", **_: Any) -> str:
    op.require(_REDUCTION_SINCE[reduction])
    zeros = op("Expand", op.scalar(0, updates), op("Cast", shape, to=TensorProto.INT64))
    attributes = {} if reduction == "none" else {"reduction": reduction}
    return op("ScatterND", zeros, op("Cast", indices, to=TensorProto.INT64), updates, **attributes)


def _masked_scatter(
    op: _Writer, shape: str, indices: str, updates: str, *, maskedValue: int = -1, **rest: Any
) -> str:
    # With a leading axis, a lone index tuple has a position too.
    indices = op.along(0, "Unsqueeze", op("Cast", indices, to=TensorProto.INT64))
    masked = op("Cast", op("Equal", indices, op.integers(maskedValue)), to=TensorProto.INT64)
    keep = op("Equal", op.along(-1, "ReduceSum", masked, keepdims=1), op.integers(0))
    coordinates = op("Slice", op("NonZero", keep), op.integers([0]), op.integers([-1]))
    positions = op("Transpose", coordinates, perm=[1, 0])
    updates = op("GatherND", op.along(0, "Unsqueeze", updates), positions)
    return _scatter(op, shape, op("GatherND", indices, positions), updates, **rest)


_SPELLINGS: dict[str, Callable[..., Any]] = {
    **FORMULAS,
    "Transpose2DCastFP16": lambda op, x: op("Cast", op("Transpose", x, perm=[1, 0]), to=TensorProto.FLOAT16),
    "Transpose2DCastFP32": lambda op, x: op("Cast", op("Transpose", x, perm=[1, 0]), to=TensorProto.FLOAT),
    "Rotary": _rotary,
    "TriMatrix": _tri_matrix,
    "ScatterNDOfShape": _scatter,
    "MaskedScatterNDOfShape": _masked_scatter,
}


def _fresh_names(model: onnx.ModelProto) -> Iterator[str]:
    taken: set[str] = set()
    for body in _bodies(model):
        taken.update(value if isinstance(value, str) else value.name for value in body.input)
        taken.update(value.name for value in body.value_info)
        taken.update(output_names(body))
        for node in body.node:
            taken.update([node.name, *node.output, *reads(node)])
        if isinstance(body, onnx.GraphProto):
            taken.update(weight.name for weight in body.initializer)
            taken.update(weight.values.name for weight in body.sparse_initializer)
    return (name for index in itertools.count() if (name := f"unfused_{index}") not in taken)


def _bodies(model: onnx.ModelProto) -> list[Body]:
    roots: list[Body] = [model.graph, *model.functions]
    return [body for root in roots for body in nested(root)]


def _spell_out(node: onnx.NodeProto, op: _Writer) -> None:
    if node.op_type not in OPERATORS:
        raise node_error(node, f"{DOMAIN} has no such operator")
    attributes = attributes_of(node)
    try:
        OPERATORS[node.op_type].check([bool(name) for name in node.input], len(node.output), attributes)
    except ValueError as error:
        raise node_error(node, error) from None
    op.source = onnx.NodeProto(name=node.name, op_type=node.op_type, output=node.output)
    start = len(op.nodes)
    result = _SPELLINGS[node.op_type](op, *node.input, **attributes)
    wanted = dict(zip(result if isinstance(result, tuple) else [result], node.output, strict=False))
    for written in op.nodes[start:]:
        written.output[0] = wanted.get(written.output[0]) or written.output[0]


def _write_scalars(model: onnx.ModelProto, op: _Writer) -> None:
    """Replaces the stand-ins by constants, cast at run time where the type could not be inferred."""
    types = {
        value.name: value.type.tensor_type.elem_type
        for graph in nested(typed_graph(model))
        for value in graph.value_info
    }
    for body in _bodies(model):
        op.nodes = []
        for node in body.node:
            if not node.output or (name := node.output[0]) not in op.scalars:
                op.nodes.append(node)
                continue
            value, source = op.scalars[name]
            dtype = helper.tensor_dtype_to_np_dtype(types.get(name) or TensorProto.FLOAT)
            try:
                constant = op("Constant", value=numpy_helper.from_array(scalar(value, dtype)))
            except ValueError as error:
                raise node_error(source, error) from None
            if not types.get(name):
                op("CastLike", constant, node.input[0])
            op.nodes[-1].output[0] = name
        set_nodes(body, op.nodes)


def _unfused(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy_of(model)
    roots: list[tuple[Any, Body]] = [(model, model.graph), *((f, f) for f in model.functions)]
    opsets = [entry.version for owner, _ in roots for entry in owner.opset_import if entry.domain in STANDARD]
    op = _Writer(min(opsets, default=_DEFAULT_OPSET), _fresh_names(model))
    for owner, root in roots:
        if not any(entry.domain in STANDARD for entry in owner.opset_import):
            owner.opset_import.append(helper.make_opsetid("", op.opset))
        discard(owner.opset_import, lambda entry: entry.domain == DOMAIN)
        for body in nested(root):
            op.nodes = []
            for node in body.node:
                if node.domain == DOMAIN:
                    _spell_out(node, op)
                else:
                    op.nodes.append(node)
            set_nodes(body, op.nodes)
    if op.scalars:
        _write_scalars(model, op)
    return model


def unfuse_model(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy_of(model)
    fused = [node for body in _bodies(model) for node in body.node if node.domain == DOMAIN]
    if any(attribute.ref_attr_name for node in fused for attribute in node.attribute):
        model = _inlined(model)  # the spelling depends on each caller's attributes
    tried = 0
    while True:
        try:
            return _unfused(model)
        except _OpsetTooOld as error:
            if error.needed <= tried:
                raise OnnxLightError(f"unfusing this model needs opset {error.needed} throughout") from None
            model, tried = _upgraded(model, error.needed), error.needed


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's inliner ignores default attributes, so each call is given them first, outermost call first."""
    for _ in range(len(model.functions)):
        called = {(n.domain, n.op_type) for f in model.functions for body in nested(f) for n in body.node}
        outermost = [f for f in model.functions if (f.domain, f.name) not in called]
        if not outermost:
            break
        defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in outermost}
        for body in nested(model.graph):
            for node in body.node:
                given = {attribute.name for attribute in node.attribute}
                missing = defaults.get((node.domain, node.op_type, node.overload), ())
                node.attribute.extend(attribute for attribute in missing if attribute.name not in given)
        model = onnx.inliner.inline_selected_functions(model, [(f.domain, f.name) for f in outermost])
    return model


def _upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        # The converter does not look into local functions.
        return onnx.version_converter.convert_version(_inlined(model), opset)
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise OnnxLightError(
            f"unfusing this model needs opset {opset}, and converting it failed: {error}"
        ) from error
