"""Products with a constant matrix become `Linear`, with their bias, residual and activation."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, Value, pattern

from ... import _cpu
from .. import order
from ..epilogue import absorb
from ..matching import DOMAIN, along_last_axis, is_op, siblings, source
from .half_weights import WIDEN

LINEAR = f"{DOMAIN}:Linear"
_MOST_PARTS = 4  # as in matmul.cpp


@pattern("MatMul", "Gemm", order=order.LINEAR)
def linear(editor: Editor, node: Node) -> None:
    x, weight, product, attributes = node.input(0), node.input(1), node.outputs[0], node.attributes
    if widen := source(weight, WIDEN):
        weight = widen.input(0)
    if x.dtype != DType.FLOAT or weight.constant is None or weight.rank != 2 or attributes.get("transA"):
        return
    transposed, alpha, bias = bool(attributes.get("transB")), float(attributes.get("alpha", 1)), None
    if node.op_type == "Gemm" and (x.rank != 2 or set(attributes) - {"alpha", "beta", "transA", "transB"}):
        return
    if node.optional(2) and attributes.get("beta", 1):
        if (bias := along_last_axis(node.optional(2), product)) is None:
            return
        bias = bias * np.float32(attributes.get("beta", 1))
    with np.errstate(all="ignore"):
        found = absorb(editor, product, bias)
    shared = any(is_op(other, "MatMul", "Gemm", LINEAR) and other is not node for other in x.consumers)
    precision = "bfloat16" if editor.precision == "bfloat16" and _cpu.has_bfloat16() else None
    # A folded Transpose, as of a tied embedding, is still a view, which Linear packs as it lies.
    flipped = weight.constant.flags.f_contiguous and not weight.constant.flags.c_contiguous
    if found.result is product and not (shared or widen or precision or flipped):
        return
    matrix: Any = weight
    if flipped:
        matrix, transposed = weight.constant.T, not transposed
    scale = found.scale
    if scale is not None and scale.size and np.all(scale == scale[0]):
        alpha, scale = alpha * float(scale[0]), None
    own: dict[str, Any] = {
        "alpha": [alpha],
        "transposed": [int(transposed)],
        "scale": scale,
        "precision": precision,
    }
    new = editor.op("Linear", x, found.addend, matrix, found.bias, domain=DOMAIN, **own, **found.attributes)
    editor.replace(found.result, new)


def _is_plain(node: Node, x: Value) -> bool:
    single = is_op(node, LINEAR) and len(node.outputs) == 1
    return (
        single
        and node.inputs[:2] == [x, None]
        and set(node.attributes) <= {"alpha", "transposed", "precision"}
    )


@pattern(LINEAR, order=order.MERGE)
def merge_projections(editor: Editor, node: Node) -> None:
    """Such as query, key and value: the input is read once, and the threads meet once."""
    x = node.input(0)
    parts = siblings(node, lambda other: _is_plain(other, x), _MOST_PARTS)
    if not parts:
        return
    new = editor.op(
        "Linear",
        x,
        None,
        *(part.optional(i) for part in parts for i in (2, 3)),
        domain=DOMAIN,
        outputs=len(parts),
        precision=node.attributes.get("precision"),
        alpha=[part.attributes["alpha"][0] for part in parts],
        transposed=[part.attributes["transposed"][0] for part in parts],
    )
    if new.producer:
        editor.replace([part.outputs[0] for part in parts], new.producer.outputs)


def _infer(node: Node) -> list[tuple[DType, Any]]:
    shape, transposed = node.input(0).shape, node.attributes["transposed"]
    widths = [(node.input(2 + 2 * i).shape or ())[not flag] for i, flag in enumerate(transposed)]
    return [(DType.FLOAT, (*shape[:-1], width) if shape else None) for width in widths]


REWRITES = [linear, merge_projections]
SCHEMAS = [Schema("Linear", DOMAIN, _infer)]
