"""Recognises a spelled-out LogSoftmax.

As separate nodes it rounds the sum of the exponentials before the logarithm, so the result for the likeliest
class becomes 0 where the operator keeps its digits.
"""

from __future__ import annotations

from onnx_light import Editor, Phase, pattern
from onnx_light.patterns import Match, op, value

_X = value("x")
_PEAK = op("ReduceMax", _X, ..., keepdims=1, shared=True).named("peak")
_SHIFTED = op("Sub", _X, _PEAK, shared=True)
_TOTAL = op("ReduceSum", op("Exp", _SHIFTED, shared=True), ..., keepdims=1, shared=True).named("total")


@pattern(_SHIFTED - op("Log", _TOTAL, shared=True), order=Phase.CANONICAL)
def log_softmax(editor: Editor, match: Match) -> None:
    axes = match.node("total").ints("axes", 1)
    if axes and len(axes) == 1 and axes == match.node("peak").ints("axes", 1):
        editor.replace(match.result, editor.op("LogSoftmax", match["x"], axis=axes[0]))
