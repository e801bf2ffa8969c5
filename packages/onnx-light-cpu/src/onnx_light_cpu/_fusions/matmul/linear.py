"""Products with a constant matrix become `Linear`, with their bias, residual and activation.

The inputs of Linear are x, the addend, and then a matrix and a bias for each output.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Schema, Trait, pattern

from ... import _cpu
from ..epilogue import find_epilogue
from ..matching import DOMAIN, OutputTypes, Shapes, along_last_axis, is_float, is_op, siblings, source
from .half_weights import WIDEN

_LINEAR = f"{DOMAIN}:Linear"


@pattern("MatMul", "Gemm")
def linear(editor: Editor, node: Node) -> None:
    x, product, widen = node.input(0), node.outputs[0], source(node.input(1), WIDEN)
    weights = widen.input(0) if widen else node.input(1)
    matrix = weights.constant
    if not is_float(x) or matrix is None or matrix.ndim != 2:
        return
    transposed, alpha, bias = False, 1.0, None
    if node.op_type == "Gemm":
        if x.rank != 2 or node.attribute("transA"):
            return
        transposed, alpha = bool(node.attribute("transB")), node.attribute("alpha")
        if node.optional(2) and node.attribute("beta"):
            if (bias := along_last_axis(node.optional(2), product)) is None:
                return
            with np.errstate(all="ignore"):
                bias = bias * np.float32(node.attribute("beta"))

    found = find_epilogue(editor, product, bias, matrix if transposed else matrix.T)
    may_merge = any(is_op(other, "MatMul", "Gemm", _LINEAR) and other is not node for other in x.consumers)
    precision = "bfloat16" if editor.precision == "bfloat16" and _cpu.has_bfloat16() else None
    # A folded Transpose, as of a tied embedding, is still a view, which Linear packs as it lies.
    is_view = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    if found.result is product and not (may_merge or widen or precision or is_view):
        return
    scale = found.scale
    if alpha == 1 and scale is not None and scale.size and np.all(scale == scale[0]):
        alpha, scale = float(scale[0]), None
    attributes: dict[str, Any] = {
        "alpha": [alpha],
        "transposed": [int(transposed != is_view)],
        "scale": scale,
        "precision": precision,
    }
    inputs = x, found.addend, matrix.T if is_view else weights, found.bias
    editor.replace(
        found.result, editor.op("Linear", *inputs, domain=DOMAIN, **attributes, **found.attributes)
    )


def _can_merge(node: Node, like: Node) -> bool:
    if not is_op(node, _LINEAR) or len(node.outputs) != 1 or node.inputs[:2] != [like.input(0), None]:
        return False
    return set(node.attributes) <= {"alpha", "transposed", "precision"}


@pattern(_LINEAR)
def merge_projections(editor: Editor, node: Node) -> None:
    """Joins products such as query, key and value, so that x is read once and the threads meet once."""
    parts = siblings(node, lambda other: _can_merge(other, node))
    if not parts:
        return
    merged = editor.op(
        "Linear",
        node.input(0),
        None,
        *(part.optional(i) for part in parts for i in (2, 3)),
        domain=DOMAIN,
        outputs=len(parts),
        precision=node.attributes.get("precision"),
        alpha=[part.attributes["alpha"][0] for part in parts],
        transposed=[part.attributes["transposed"][0] for part in parts],
    )
    if merged.producer:
        editor.replace([part.outputs[0] for part in parts], merged.producer.outputs)


def _infer(node: Node) -> OutputTypes:
    shape, outputs = node.input(0).shape, []
    for index, transposed in enumerate(node.attributes["transposed"]):
        matrix = node.input(2 + 2 * index).shape or ()
        outputs.append((DType.FLOAT, (*shape[:-1], matrix[0 if transposed else 1]) if shape else None))
    return outputs


def linear_multiply_adds(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    return inputs[0][-1] * sum(map(math.prod, outputs))


SCHEMAS = [Schema("Linear", DOMAIN, _infer, traits=Trait.PRODUCT, multiply_adds=linear_multiply_adds)]
