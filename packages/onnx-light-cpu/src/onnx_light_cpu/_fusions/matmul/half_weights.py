"""Keeps the float16 matrix of a float product as it is stored, until `Linear` takes it.

Meanwhile it stands behind `Widen`, which unlike a Cast is not folded.
"""

from __future__ import annotations

from typing import Any

from onnx_light import Array, DType, Editor, Node, Schema, Value, pattern

from .. import order
from ..matching import DOMAIN, is_op, permutation, source

WIDEN = f"{DOMAIN}:Widen"


def is_half_matrix(value: Value) -> bool:
    return value.dtype == DType.FLOAT16 and value.constant is not None and value.rank == 2


def kept(editor: Editor, matrix: Value | Array) -> Value:
    return editor.op("Widen", matrix, domain=DOMAIN)


@pattern("MatMul", "Gemm", order=order.STORED)
def keep_float16_weights(editor: Editor, node: Node) -> None:
    weight, flipped = node.input(1), False
    if weight.dtype != DType.FLOAT or node.input(0).constant is not None:
        return
    for _ in range(3):  # a Cast, and perhaps a Transpose on either side of it
        step = source(weight, "Cast", "Transpose")
        if step and is_op(step, "Transpose") and permutation(step) == [1, 0]:
            weight, flipped = step.input(0), not flipped
        elif step and is_op(step, "Cast") and weight.dtype == DType.FLOAT:
            weight = step.input(0)
    if is_half_matrix(weight) and weight.constant is not None:
        matrix = kept(editor, weight.constant.T if flipped else weight)
        editor.replace(node.outputs[0], editor.like(node, node.input(0), matrix, *node.inputs[2:]))


@pattern(WIDEN, order=order.LINEAR + 1)
def widen_other_weights(editor: Editor, node: Node) -> None:
    """Those that no Linear took are folded after all."""
    editor.replace(node.outputs[0], editor.op("Cast", node.input(0), to=int(DType.FLOAT)))


def _infer(node: Node) -> list[tuple[DType, Any]]:
    return [(DType.FLOAT, node.input(0).shape)]


REWRITES = [keep_float16_weights, widen_other_weights]
SCHEMAS = [Schema("Widen", DOMAIN, _infer)]
