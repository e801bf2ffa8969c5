"""Products that an exporter wraps in Reshapes, because Gemm takes only matrices."""

from __future__ import annotations

from onnx_light import DType, Editor, Node, pattern

from .. import order
from ..matching import reader, source


@pattern("Gemm", order=order.CANONICAL)
def flattened_product(editor: Editor, node: Node) -> None:
    """As MatMul and Add on the tensor itself, so that `Linear` sees the activation and residual after it."""
    flatten, restore = source(node.input(0), "Reshape", "Flatten"), reader(node.outputs[0], "Reshape")
    weight, bias, attributes = node.input(1), node.optional(2), node.attributes
    if flatten is None or restore is None or weight.constant is None or weight.rank != 2:
        return
    if weight.dtype != DType.FLOAT or attributes.get("transA") or (bias and bias.rank not in (0, 1)):
        return
    if attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
        return
    x, result = flatten.input(0), restore.outputs[0]
    matrix = weight.constant.T if attributes.get("transB") else weight.constant
    if x.shape and x.shape[-1] == len(matrix) and result.shape == (*x.shape[:-1], matrix.shape[1]):
        product = editor.op("MatMul", x, matrix if attributes.get("transB") else weight)
        editor.replace(result, editor.op("Add", product, bias) if bias else product)


REWRITES = [flattened_product]
