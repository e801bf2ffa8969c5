"""The fused operators as classes for `onnx.reference.ReferenceEvaluator`'s `new_ops`."""

from __future__ import annotations

from typing import Any

from onnx.reference.op_run import OpRun

from ..._errors import node_error
from ..._operators import DOMAIN, OPERATORS, Operator


class _Fused(OpRun):
    op_domain = DOMAIN
    op_schema = None  # ONNX has no schema to check the attributes against
    _operator: Operator

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls, "_operator"):  # a user's subclass keeps its parent's, whatever its name
            cls._operator = OPERATORS[cls.__name__]

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        outputs = len(self.onnx_node.output)
        try:
            self._operator.check([x is not None for x in inputs], outputs, attributes)
            return self._operator.run(inputs, attributes)[:outputs]
        except ValueError as error:
            raise node_error(self.onnx_node, error) from None


class AddAdd(_Fused):
    """`A + B + C`."""


class AddAddAdd(_Fused):
    """`A + B + C + D`."""


class AddMul(_Fused):
    """`(A + B) * C`. `transposeMiddle=1` swaps axes 1 and 2 of a rank-4 result."""


class AddSharedInput(_Fused):
    """Two outputs, `A + B` and `A + C`."""


class MaskedScatterNDOfShape(_Fused):
    """`ScatterNDOfShape` without the index tuples in which some component equals `maskedValue`."""


class MulAdd(_Fused):
    """`A * B + C`. `transposeMiddle=1` swaps axes 1 and 2 of a rank-4 result."""


class MulMul(_Fused):
    """`A * B * C`."""


class MulMulMul(_Fused):
    """`A * B * C * D`."""


class MulMulSigmoid(_Fused):
    """`X * Y * sigmoid(Y)`."""


class MulSharedInput(_Fused):
    """Two outputs, `A * B` and `A * C`."""


class MulSigmoid(_Fused):
    """`X * sigmoid(X)`."""


class MulSub(_Fused):
    """`A * B - C`, or `C - A * B` with `negative=1`."""


class NegXplus1(_Fused):
    """`1 - X`."""


class ReplaceZero(_Fused):
    """`X`, with the attribute `by` wherever it is zero."""


class Rotary(_Fused):
    """Turns the halves `(a, b)` of the last axis into `(b, -a)`, or `(-b, a)` with `side="right"`."""


class ScatterNDOfShape(_Fused):
    """`ScatterND` into zeros of the given shape. `reduction` defaults to `add`."""


class SubMul(_Fused):
    """`(A - B) * C`, or `(B - A) * C` with `negative=1`."""


class Transpose2DCastFP16(_Fused):
    """A matrix, transposed, as float16."""


class Transpose2DCastFP32(_Fused):
    """A matrix, transposed, as float32."""


class TriMatrix(_Fused):
    """A matrix with one constant below the diagonal, one on it and one above."""


ALL_OPS: list[type[OpRun]] = [
    AddAdd,
    AddAddAdd,
    AddMul,
    AddSharedInput,
    MaskedScatterNDOfShape,
    MulAdd,
    MulMul,
    MulMulMul,
    MulMulSigmoid,
    MulSharedInput,
    MulSigmoid,
    MulSub,
    NegXplus1,
    ReplaceZero,
    Rotary,
    ScatterNDOfShape,
    SubMul,
    Transpose2DCastFP16,
    Transpose2DCastFP32,
    TriMatrix,
]
