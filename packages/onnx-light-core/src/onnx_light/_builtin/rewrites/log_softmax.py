"""Recognises a spelled-out LogSoftmax.

As separate nodes it rounds the sum of the exponentials before the logarithm, so the result for the likeliest
class becomes 0 where the operator keeps its digits.
"""

from __future__ import annotations

from ..._graph import Node, Value
from ..._rewrite import Editor, pattern


def _made_by(value: Value | None, op_type: str) -> Node | None:
    node = value and value.producer
    return node if node and not node.domain and node.op_type == op_type else None


def _kept_axis(reduction: Node) -> int | None:
    axes = reduction.ints("axes", 1)
    return axes[0] if axes and len(axes) == 1 and reduction.attributes.get("keepdims", 1) else None


@pattern("Sub", order=150)
def log_softmax(editor: Editor, node: Node) -> None:
    """shifted - Log(ReduceSum(Exp(shifted))), where shifted = x - ReduceMax(x)."""
    shifted = node.optional(0)
    if not (
        (log := _made_by(node.optional(1), "Log"))
        and (total := _made_by(log.optional(0), "ReduceSum"))
        and (exp := _made_by(total.optional(0), "Exp"))
        and exp.optional(0) is shifted
        and (shift := _made_by(shifted, "Sub"))
        and (peak := _made_by(shift.optional(1), "ReduceMax"))
        and peak.optional(0) is shift.optional(0)
    ):
        return
    axis = _kept_axis(total)
    if axis is not None and axis == _kept_axis(peak):
        editor.replace(node.outputs[0], editor.op("LogSoftmax", shift.input(0), axis=axis))
