"""Computes float16 nodes in float, and rounds only where a float16 value is really needed.

A Cast in the model still rounds. Between other nodes the result is closer to the exact one than float16's.
"""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Editor, Node, Rewrite, Value, pattern

from .. import order
from ..matching import is_op
from ..matmul.half_weights import is_half_matrix, kept
from .operations import BINARY, UNARY

_COMPUTING = frozenset(
    [
        *BINARY,
        *UNARY,
        *(
            "Sum",
            "Clip",
            "Gelu",
            "MatMul",
            "Gemm",
            "Conv",
            "ConvTranspose",
            "Softmax",
            "LogSoftmax",
            "Attention",
        ),
        *("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"),
        *("LayerNormalization", "RMSNormalization", "BatchNormalization", "InstanceNormalization"),
        *("RotaryEmbedding", "LSTM", "GRU", "SimplifiedLayerNormalization", "com.microsoft:MatMulNBits"),
        *("com.microsoft:SkipLayerNormalization", "com.microsoft:SkipSimplifiedLayerNormalization"),
    ]
)
# They follow the nodes before them, so that a Reshape between two products is no reason to round.
_MOVING = frozenset(
    [
        "Reshape",
        "Transpose",
        "Squeeze",
        "Unsqueeze",
        "Flatten",
        "Concat",
        "Split",
        "Slice",
        "Expand",
        "Where",
        "IsNaN",
    ]
)


def widen_float16(editor: Editor) -> None:
    wide: dict[Value, Value] = {}  # the float form of a float16 value
    narrowed: set[Value] = set()

    def widened(value: Value | None) -> Value | Array | None:
        if value is None or value.dtype != DType.FLOAT16:
            return value
        if value.constant is not None:
            return value.constant.astype(np.float32)
        if value not in wide or not wide[value].uses:
            wide[value] = editor.op("Cast", value, to=int(DType.FLOAT))
        return wide[value]

    def wanted(node: Node) -> bool:
        if not all(value is None or value.dtype for value in node.inputs):  # it might be float16 too
            return False
        if not any(value and value.dtype == DType.FLOAT16 for value in node.inputs):
            return False
        return is_op(node, *_COMPUTING) or (is_op(node, *_MOVING) and not narrowed.isdisjoint(node.inputs))

    def operands(node: Node) -> list[Value | Array | None]:
        if is_op(node, "MatMul", "Gemm") and is_half_matrix(node.input(1)):
            return [widened(node.input(0)), kept(editor, node.input(1)), *map(widened, node.inputs[2:])]
        return list(map(widened, node.inputs))

    for node in editor.nodes():
        new = editor.like(node, *operands(node)).producer if node.outputs and wanted(node) else None
        if new is None:
            continue
        results = []
        for old, result in zip(node.outputs, new.outputs, strict=True):
            if old.shape is not None:
                editor.assume(result, old.shape)
            results.append(
                editor.op("Cast", result, to=int(old.dtype)) if old.dtype == DType.FLOAT16 else result
            )
        if editor.replace(node.outputs, results):
            pairs = [(a, b) for a, b in zip(results, new.outputs, strict=True) if a is not b]
            wide.update(pairs)
            narrowed.update(a for a, _ in pairs)


@pattern("Cast", order=order.WIDEN)
def cast_integers_through_float(editor: Editor, node: Node) -> None:
    """Each half has a native kernel. Float holds every integer of float16's range, so it rounds only once."""
    x, y = node.input(0), node.outputs[0]
    if y.dtype == DType.FLOAT16 and x.dtype and x.dtype.numpy.kind in "biu":
        editor.replace(y, editor.op("Cast", editor.op("Cast", x, to=int(DType.FLOAT)), to=int(y.dtype)))


REWRITES = [cast_integers_through_float, Rewrite("widen_float16", widen_float16, order.WIDEN)]
