"""Keeps the float16 matrix of a float product as it is stored, until `Linear` takes it.

Meanwhile it stands behind `Widen`, which unlike a Cast is not folded.
"""

from __future__ import annotations

from onnx_light import DType, Editor, Node, Schema, Trait, Value, pattern
from onnx_light.patterns import Match, op, value

from ..matching import DOMAIN, is_float, permutation

WIDEN = f"{DOMAIN}:Widen"


def is_half_matrix(matrix: Value) -> bool:
    return matrix.dtype == DType.FLOAT16 and matrix.constant is not None and matrix.rank == 2


def _swaps(transpose: Node) -> bool:
    return permutation(transpose) == [1, 0]


_STORED = value("stored", where=is_half_matrix).optionally("Transpose", where=_swaps, shared=True)
_WEIGHTS = op("Cast", _STORED, to=DType.FLOAT, shared=True).optionally("Transpose", where=_swaps, shared=True)
_X = value("x", where=lambda x: is_float(x) and x.constant is None)


@pattern(op(["MatMul", "Gemm"], _X, _WEIGHTS, ...))
def keep_float16_weights(editor: Editor, match: Match) -> None:
    product, transposes = match.nodes[0], sum(node.op_type == "Transpose" for node in match.nodes)
    matrix = match.array("stored").T if transposes % 2 else match["stored"]
    widened = editor.op("Widen", matrix, domain=DOMAIN)
    editor.replace(match.result, editor.like(product, match["x"], widened, *product.inputs[2:]))


@pattern(WIDEN)
def widen_other_weights(editor: Editor, node: Node) -> None:
    """Turns a Widen that no Linear took back into a Cast, which is then folded."""
    editor.replace(node.outputs[0], editor.op("Cast", node.input(0), to=int(DType.FLOAT)))


SCHEMAS = [
    Schema("Widen", DOMAIN, lambda node: [(DType.FLOAT, node.input(0).shape)], traits=Trait.ELEMENT_WISE)
]
