"""Recognises the group of standard nodes that ends at a given one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ._formulas import FORMULAS
from ._operators import OPERATORS
from ._protos import attributes_of
from ._scope import Scope, is_standard

_COMMUTATIVE = ("Add", "Mul", "Equal")


@dataclass(frozen=True)
class Fusion:
    op_type: str
    inputs: list[str]
    attributes: dict[str, Any]
    swallowed: list[onnx.NodeProto]  # without the last node, whose place the fused one takes


@dataclass(frozen=True)
class _Apply:
    op_type: str
    operands: tuple[Any, ...]  # each an _Apply, a _Scalar or the number of an input
    attributes: dict[str, Any]

    @property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands if isinstance(operand, _Apply))


@dataclass(frozen=True)
class _Scalar:
    value: float | str  # a string names the attribute that takes the value, whatever it is
    like: int


class _Tracer:
    """The builder that turns a formula into a pattern."""

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> _Apply:
        return _Apply(op_type, inputs, attributes)

    def scalar(self, value: float | str, like: int) -> _Scalar:
        return _Scalar(value, like)


def _trace_formulas() -> list[tuple[str, dict[str, Any], _Apply]]:
    op = _Tracer()
    variants: list[tuple[str, dict[str, Any]]] = [
        *((name, {}) for name in FORMULAS if OPERATORS[name].outputs == 1 and name != "ReplaceZero"),
        ("ReplaceZero", {"by": "by"}),
        ("AddMul", {"transposeMiddle": 1}),
        ("MulAdd", {"transposeMiddle": 1}),
        ("MulSub", {"negative": 1}),
    ]
    patterns: list[tuple[str, dict[str, Any], Any]] = [
        (name, attributes, FORMULAS[name](op, *range(OPERATORS[name].inputs), **attributes))
        for name, attributes in variants
    ]
    # Gated feed-forward layers multiply in this order.
    patterns.insert(0, ("MulMulSigmoid", {}, op("Mul", 0, FORMULAS["MulSigmoid"](op, 1))))
    return sorted(patterns, key=lambda entry: -entry[2].size)


_PATTERNS = _trace_formulas()


@dataclass(frozen=True)
class _Match:
    inputs: dict[int, str] = field(default_factory=dict)
    scalars: tuple[tuple[_Scalar, str], ...] = ()
    nodes: tuple[onnx.NodeProto, ...] = ()


def _match_node(pattern: _Apply, node: onnx.NodeProto, scope: Scope, so_far: _Match) -> Iterator[_Match]:
    if not is_standard(node, pattern.op_type) or len(node.input) != len(pattern.operands):
        return
    if attributes_of(node) != pattern.attributes:
        return
    names = list(node.input)
    for order in (names, names[::-1]) if pattern.op_type in _COMMUTATIVE else (names,):
        matches = [so_far]
        for operand, name in zip(pattern.operands, order, strict=True):
            matches = [longer for match in matches for longer in _match_value(operand, name, scope, match)]
        yield from matches


def _match_value(pattern: Any, name: str, scope: Scope, so_far: _Match) -> Iterator[_Match]:
    if isinstance(pattern, _Apply):
        if (node := scope.private(name, pattern.op_type)) is not None:
            yield from _match_node(pattern, node, scope, replace(so_far, nodes=(*so_far.nodes, node)))
    elif isinstance(pattern, _Scalar):
        yield replace(so_far, scalars=(*so_far.scalars, (pattern, name)))
    elif so_far.inputs.get(pattern, name) == name:
        yield replace(so_far, inputs={**so_far.inputs, pattern: name})


def _scalar_attributes(match: _Match, scope: Scope) -> dict[str, float] | None:
    """The attributes that the matched constants give, or None if one of them does not fit."""
    attributes = {}
    for scalar, name in match.scalars:
        constant = scope.constants.get(name)
        rank = len(scope.shape(match.inputs[scalar.like]) or ())
        if constant is None or constant.size != 1 or constant.ndim > rank:  # it would add axes
            return None
        value = constant.item()
        if isinstance(scalar.value, str):
            with np.errstate(over="ignore"):
                if (
                    not isinstance(value, float) or float(np.float32(value)) != value
                ):  # attributes are float32
                    return None
            attributes[scalar.value] = value
        elif value != scalar.value:
            return None
    return attributes


def _elementwise(node: onnx.NodeProto, scope: Scope) -> Fusion | None:
    for name, attributes, pattern in _PATTERNS:
        for match in _match_node(pattern, node, scope, _Match()):
            if (found := _scalar_attributes(match, scope)) is not None:
                inputs = [match.inputs[index] for index in sorted(match.inputs)]
                return Fusion(name, inputs, attributes | found, list(match.nodes))
    return None


def _transpose_cast(node: onnx.NodeProto, scope: Scope) -> Fusion | None:
    for first_type, last_type in (("Transpose", "Cast"), ("Cast", "Transpose")):
        if not is_standard(node, last_type) or (first := scope.private(node.input[0], first_type)) is None:
            continue
        x, attributes = first.input[0], attributes_of(first) | attributes_of(node)
        if attributes.get("perm", [1, 0] if len(scope.shape(x) or ()) == 2 else None) != [1, 0]:
            continue
        types = (scope.element_type(x), attributes.get("to"))
        if types == (TensorProto.FLOAT, TensorProto.FLOAT16):
            return Fusion("Transpose2DCastFP16", [x], {}, [first])
        if types == (TensorProto.FLOAT16, TensorProto.FLOAT):
            return Fusion("Transpose2DCastFP32", [x], {}, [first])
    return None


def _scatter(node: onnx.NodeProto, scope: Scope) -> Fusion | None:
    if (
        not is_standard(node, "ScatterND")
        or (zeros := scope.private(node.input[0], "ConstantOfShape")) is None
    ):
        return None
    fill = attributes_of(zeros).get("value", numpy_helper.from_array(np.zeros(1, np.float32)))
    reduction = attributes_of(node).get("reduction", "none")
    if fill is None or reduction is None or fill.external_data or any(numpy_helper.to_array(fill).tobytes()):
        return None
    return Fusion("ScatterNDOfShape", [zeros.input[0], *node.input[1:]], {"reduction": reduction}, [zeros])


def _half(name: str, scope: Scope) -> tuple[str, int, onnx.NodeProto] | None:
    """If `name` is one half of a value's last axis: that value, which half (0 or 1), and the cutting node."""
    node = scope.private(name, "Split") or scope.private(name, "Slice")
    shape = scope.shape(node.input[0]) if node else None
    if node is None or not shape or not shape[-1] or shape[-1] % 2:
        return None
    size, last, attributes = shape[-1], (-1, len(shape) - 1), attributes_of(node)
    constants = [scope.constants.get(operand) for operand in node.input[1:] if operand]
    operands = [constant.tolist() for constant in constants if constant is not None]
    if len(operands) != len(constants):
        return None
    if node.op_type == "Split":
        equal = [size // 2] * 2
        sizes = operands[0] if operands else attributes.get("split", equal)
        if len(node.output) == 2 and sizes == equal and attributes.get("axis", 0) in last:
            return node.input[0], list(node.output).index(name), node
        return None
    match operands:
        case [[start], [end], [axis], *step] if node.input[3] and axis in last and step in ([], [[1]]):
            bounds = slice(start, end).indices(size)[:2]
            if bounds in ((0, size // 2), (size // 2, size)):
                return node.input[0], int(bounds[0] > 0), node
    return None


def _rotary(node: onnx.NodeProto, scope: Scope) -> Fusion | None:
    if not is_standard(node, "Concat") or len(node.input) != 2:
        return None
    for side, negated in (("right", 0), ("left", 1)):
        if (neg := scope.private(node.input[negated], "Neg")) is None:
            continue
        names = list(node.input)
        names[negated] = neg.input[0]
        match _half(names[0], scope), _half(names[1], scope):
            case (str(x), 1, second), (str(other), 0, first) if x == other:
                shape: list[Any] = scope.shape(x) or []
                if attributes_of(node).get("axis") in (-1, len(shape) - 1):
                    return Fusion("Rotary", [x], {"side": side}, [neg, first, second])
    return None


def ending_at(node: onnx.NodeProto, scope: Scope) -> Fusion | None:
    # Integer arithmetic is mostly on shapes, which runtimes follow only through standard operators.
    if len(node.output) != 1 or not scope.may_be_float(node.output[0]):
        return None
    return (
        _elementwise(node, scope)
        or _transpose_cast(node, scope)
        or _scatter(node, scope)
        or _rotary(node, scope)
    )
