"""Computes float16 nodes in float, and rounds only the values that something needs as float16.

First each node is put between Casts, so that every value is still rounded. Then the rounding of a value is
dropped if all its readers can do without it. A value is thus the same number for all of them.
"""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Editor, Node, Rewrite, Trait, Value, pattern
from onnx_light.patterns import Match, op, value

from ..matching import DOMAIN, is_op
from ..matmul.half_weights import is_half_matrix

# These keep their keys and values in a float16 cache, and must see them as later runs will.
_CACHING = ("Attention", "com.microsoft:GroupQueryAttention", "com.microsoft:MultiHeadAttention")
# These are widened besides the element-wise and the row-wise operators.
_WIDENED = (
    *_CACHING,
    *("MatMul", "Gemm", "com.microsoft:MatMulNBits", "Conv", "ConvTranspose", "LSTM", "GRU"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"),
    *("BatchNormalization", "InstanceNormalization", "SimplifiedLayerNormalization"),
    *("com.microsoft:SkipLayerNormalization", "com.microsoft:SkipSimplifiedLayerNormalization"),
    *("com.microsoft:MatMulBnb4", "com.microsoft:MoE", "com.microsoft:QMoE"),
    *("LinearAttention", "CausalConvWithState"),
    *("RotaryEmbedding", "com.microsoft:RotaryEmbedding"),
)
# Their results jump, so that the last digits of an input can make a large difference.
_DISCONTINUOUS = ("Floor", "Ceil", "Round", "Sign", "Mod", "Shrink", "ThresholdedRelu", "Hardmax")
# Like the operators that move data, they hand on numbers of their inputs, up to the sign.
_SELECTING = ("Abs", "Neg", "Relu", "Clip", "Min", "Max", "MaxPool", "ReduceMax")


def _is_half(x: Value | None) -> bool:
    return x is not None and x.dtype == DType.FLOAT16


def _needs_rounded_inputs(node: Node) -> bool:
    compares = node.outputs[0].dtype == DType.BOOL and not is_op(node, "IsNaN")
    return compares or is_op(node, *_DISCONTINUOUS, *_CACHING)


def _hands_on_inputs(node: Node) -> bool:
    return Trait.MOVEMENT in node.traits or is_op(node, *_SELECTING)


class _Widening:
    """The sweep over one graph."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._unrounded: dict[Value, Value] = {}  # For a float16 result, the float that it is rounded from.
        self._widened: dict[Value, Value] = {}  # For a float16 operand, its Cast to float.

    def _is_wanted(self, node: Node) -> bool:
        halves = [x for x in node.inputs if x and _is_half(x)]
        if not halves or not node.outputs or is_op(node, "Cast", "CastLike") or Trait.RANDOM in node.traits:
            return False
        if any(x and not x.dtype for x in node.inputs):  # An input of unknown type might be float16 too.
            return False
        if is_op(node, *_WIDENED) or self._extends_cache(node):
            return True
        if Trait.MOVEMENT in node.traits or node.outputs[0].dtype == DType.BOOL:
            # These only follow the nodes before them, so that a Reshape is no reason to round.
            variables = [x for x in halves if x.constant is None]
            return bool(variables) and all(x in self._unrounded for x in variables)
        return _is_half(node.outputs[0]) and bool(node.traits & (Trait.ELEMENT_WISE | Trait.ROW_WISE))

    def _extends_cache(self, node: Node) -> bool:
        """The nodes between a cache and its attention must be float too, or they would not fuse with it."""
        if not is_op(node, "Concat") or len(node.inputs) != 2 or not node.outputs[0].is_output:
            return False
        return node.input(0).producer is None and node.input(0).rank == 4 and node.input(1) in self._unrounded

    def _operand(self, node: Node, index: int) -> Value | Array | None:
        x = node.inputs[index]
        if x is None or not _is_half(x):
            return x
        if index == 1 and is_op(node, "MatMul", "Gemm") and is_half_matrix(x):
            return self._editor.op("Widen", x, domain=DOMAIN)
        if x.constant is not None:
            return x.constant.astype(np.float32)
        if x not in self._widened or not self._widened[x].uses:
            self._widened[x] = self._editor.op("Cast", x, to=int(DType.FLOAT))
        return self._widened[x]

    def put_between_casts(self, node: Node) -> None:
        if not self._is_wanted(node):
            return
        editor = self._editor
        new = editor.like(node, *(self._operand(node, i) for i in range(len(node.inputs)))).producer
        results, unrounded = [], {}
        for old, result in zip(node.outputs, new.outputs if new else (), strict=True):
            if old.shape is not None:
                editor.assume(result, old.shape)
            if _is_half(old):
                results.append(editor.op("Cast", result, to=int(DType.FLOAT16)))
                unrounded[results[-1]] = result
            else:
                results.append(result)
        if editor.replace(node.outputs, results):
            self._unrounded.update(unrounded)

    def drop_roundings(self) -> None:
        """Works from the outputs back, since a value that is handed on may be seen rounded further on."""
        seen_rounded: set[Value] = set()
        for half, unrounded in reversed(self._unrounded.items()):
            widened = self._widened.get(half)
            readers = widened.consumers if widened else []
            others = [node for node in half.consumers if widened is None or node is not widened.producer]
            is_needed = (
                half.is_output
                or any(Trait.SHAPE_ONLY not in node.traits for node in others)
                or any(map(_needs_rounded_inputs, readers))
            )
            is_seen_later = any(
                _hands_on_inputs(n) and not seen_rounded.isdisjoint(n.outputs) for n in readers
            )
            if is_needed or is_seen_later:
                seen_rounded.add(unrounded)
            # For a single reader that hands a number on, it is the same to round before it or after it.
            if widened and not is_needed and not (is_seen_later and len(readers) > 1):
                self._editor.replace(widened, unrounded)


def _widen(editor: Editor) -> None:
    widening = _Widening(editor)
    for node in editor.nodes():
        widening.put_between_casts(node)
    widening.drop_roundings()


widen_float16 = Rewrite("widen_float16", _widen)


@pattern(op("Cast", value("x", where=lambda x: x.dtype and x.dtype.numpy.kind in "biu"), to=DType.FLOAT16))
def cast_integers_through_float(editor: Editor, match: Match) -> None:
    """Both Casts have native kernels. Float holds every integer of float16's range, so only one rounds."""
    wide = editor.op("Cast", match["x"], to=int(DType.FLOAT))
    editor.replace(match.result, editor.op("Cast", wide, to=int(DType.FLOAT16)))
