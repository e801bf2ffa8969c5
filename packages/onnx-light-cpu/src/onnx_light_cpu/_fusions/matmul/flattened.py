"""Products that an exporter wraps in Reshapes, because Gemm takes only matrices."""

from __future__ import annotations

from onnx_light import Editor, pattern
from onnx_light.patterns import Match, constant, op, value

from ..matching import is_float

_ROWS = op(["Reshape", "Flatten"], value("x", where=is_float), ..., shared=True)
_WEIGHTS = constant("weights", where=lambda weights: weights.ndim == 2)
_BIAS = value("bias", where=lambda bias: bias.rank in (0, 1))
_PRODUCT = op("Gemm", _ROWS, _WEIGHTS, _BIAS | None, alpha=1, beta=1, transA=0).named("product")


@pattern(op("Reshape", _PRODUCT, ...))
def flattened_product(editor: Editor, match: Match) -> None:
    """Makes it a MatMul of the tensor itself, so that `Linear` sees the activation and residual after it."""
    x, bias, transposed = match["x"], match.get("bias"), match.node("product").attribute("transB")
    matrix = match.array("weights").T if transposed else match.array("weights")
    depth, columns = matrix.shape
    if x.shape and x.shape[-1] == depth and match.result.shape == (*x.shape[:-1], columns):
        product = editor.op("MatMul", x, matrix if transposed else match["weights"])
        editor.replace(match.result, editor.op("Add", product, bias) if bias else product)
