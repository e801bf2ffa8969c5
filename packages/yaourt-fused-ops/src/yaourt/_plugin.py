"""The onnx-light plugin: a kernel and a schema for each operator."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnx_light import Array, DType, Kernel, Node, Schema, Trait, broadcast, hookimpl, kernel

from ._compute import scalar
from ._formulas import FORMULAS, Term
from ._operators import DOMAIN, FLOATS, OPERATORS

Shape = tuple[Any, ...] | None


def check(node: Node) -> None:
    OPERATORS[node.op_type].check([x is not None for x in node.inputs], len(node.outputs), node.attributes)


def _well_formed(node: Node) -> bool:
    """Schemas keep quiet about a malformed node: its kernel reports it."""
    try:
        check(node)
    except ValueError:
        return False
    return True


class FusedOperator:
    def __init__(self, node: Node) -> None:
        check(node)
        self._operator, self._attributes = OPERATORS[node.op_type], dict(node.attributes)

    def __call__(self, *inputs: Array | None) -> tuple[Array, ...]:
        return self._operator.run(inputs, self._attributes)


def _shape_held_by(value: Any) -> Shape:
    if (held := value.constant) is not None:
        is_shape = held.ndim == 1 and held.dtype.kind in "iu" and (held >= 0).all()
        return tuple(held.tolist()) if is_shape else None
    if value.shape is not None and len(value.shape) == 1 and isinstance(value.shape[0], int):
        return (None,) * value.shape[0]
    return None


def _permuted(shape: Shape, order: tuple[int, ...]) -> Shape:
    if shape is None or len(shape) != len(order):
        return (None,) * len(order)
    return tuple(shape[axis] for axis in order)


def _infer(name: str, node: Node) -> list[tuple[DType, Shape]]:
    if not _well_formed(node):
        return [(DType.UNDEFINED, None)] * OPERATORS[name].outputs
    inputs: list[Any] = list(node.inputs)
    first = inputs[0]
    match name:
        case "Transpose2DCastFP16" | "Transpose2DCastFP32":
            return [(DType.FLOAT16 if name.endswith("16") else DType.FLOAT, _permuted(first.shape, (1, 0)))]
        case "Rotary":
            return [(first.dtype, first.shape)]
        case "TriMatrix" | "ScatterNDOfShape" | "MaskedScatterNDOfShape":
            return [(inputs[-1].dtype, _shape_held_by(first))]
        case "AddSharedInput" | "MulSharedInput":
            return [(first.dtype, broadcast(first.shape, other.shape)) for other in inputs[1:]]
    shape = broadcast(*(x.shape for x in inputs))
    if node.attributes.get("transposeMiddle"):
        shape = _permuted(shape, (0, 2, 1, 3))
    return [(first.dtype, shape)]


class _Expansion:
    """The builder that writes a formula into a session's graph."""

    def __init__(self, op: Callable[..., Term], dtype: np.dtype[Any]) -> None:
        self._op, self._dtype = op, dtype

    def __call__(self, op_type: str, *inputs: Term, **attributes: Any) -> Term:
        return self._op(op_type, *inputs, **attributes)

    def scalar(self, value: float, like: Term) -> Term:
        return scalar(value, self._dtype)


def _expand(node: Node, op: Callable[..., Term]) -> list[Term] | None:
    if not _well_formed(node):
        return None
    inputs: list[Any] = list(node.inputs)
    dtype = inputs[0].dtype
    # On integers a formula can be invalid (a sigmoid, `by` out of range), which the kernel reports.
    if dtype not in FLOATS or any(x.dtype != dtype for x in inputs):
        return None
    ranks = [x.rank for x in inputs if x.rank is not None]
    if node.attributes.get("transposeMiddle") and len(ranks) == len(inputs) and max(ranks) != 4:
        return None  # the kernel names the attribute that is at fault
    result = FORMULAS[node.op_type](_Expansion(op, dtype.numpy), *inputs, **node.attributes)
    return list(result) if isinstance(result, tuple) else [result]


def _traits(name: str) -> Trait:
    # A trait holds for every node of an operator, and `transposeMiddle` moves the elements.
    if name in FORMULAS and OPERATORS[name].outputs == 1 and name not in ("AddMul", "MulAdd"):
        return Trait.ELEMENT_WISE
    return Trait.ROW_WISE if name == "Rotary" else Trait.NONE


SCHEMAS = [
    Schema(name, DOMAIN, partial(_infer, name), _expand if name in FORMULAS else None, traits=_traits(name))
    for name in OPERATORS
]


@hookimpl
def onnx_light_priority() -> int:
    return -1  # from 0 up, no other plugin could replace these NumPy kernels by a fusion


@hookimpl
def onnx_light_kernels() -> list[Kernel]:
    return [kernel(name, DOMAIN)(FusedOperator) for name in OPERATORS]


@hookimpl
def onnx_light_schemas() -> list[Schema]:
    return SCHEMAS
