"""Constant folding."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from onnx_light import Array, Editor, Node, Trait, Value

from .expand import expand_to_native

# A result may be this many times the size of its inputs without counting against the limit, which lets
# float16 weights become float32.
_WIDENING = 2


def _bytes(values: Iterable[Value | None]) -> int:
    return sum(value.constant.nbytes for value in values if value and value.constant is not None)


def _freed_bytes(node: Node) -> int:
    return _bytes({value for value in node.inputs if value and value.uses == 1})


def has_constant_inputs(node: Node) -> bool:
    for value in node.inputs:  # noqa: SIM110 (a generator takes three times as long, for every node)
        if value is not None and value.constant is None:
            return False
    return True


class Folder:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        # A chain that doubles its input at each step is within `_WIDENING`, so the sum is bounded too.
        self._room = _WIDENING * _bytes({value for node in editor.nodes() for value in node.inputs})

    def _growth(self, node: Node) -> float:
        """Returns the bytes of the result that count against the limit `folded_bytes`."""
        total = 0
        for output in node.outputs:
            sizes = [dim for dim in output.shape or () if isinstance(dim, int)]
            if not output.dtype or len(sizes) != output.rank:
                return 0 if _is_bounded_by_inputs(node) else math.inf
            total += math.prod(sizes) * output.dtype.numpy.itemsize
        allowed = min(_WIDENING * _bytes(node.inputs), self._room + _freed_bytes(node))
        return max(0, total - allowed)

    def fold(self, node: Node) -> bool:
        """Replaces the node's outputs by constants if it can, and returns whether the node is gone."""
        if not has_constant_inputs(node) or Trait.RANDOM in node.traits or node.subgraphs():
            return False
        if node.op_type == "DequantizeLinear":  # Quantized kernels want the weight as it is stored.
            return False
        growth, allowance = self._growth(node), self._editor.allowance
        if growth > allowance.folded_bytes:
            return False
        if steps := expand_to_native(self._editor, node):  # A run would compute it in these steps.
            for step in steps:
                if step in self._editor:
                    self.fold(step)
            return True
        results = _transposed_view(node) or self._editor.evaluate(node)
        if results is None or not all(isinstance(result, np.ndarray) for result in results):
            return False
        folded = [Value.of(result, output.name) for result, output in zip(results, node.outputs, strict=True)]
        added = _bytes(folded) - _freed_bytes(node)
        if not self._editor.replace(node.outputs, folded):
            return False
        allowance.folded_bytes -= int(growth)
        self._room = max(0, self._room + int(growth) - added)
        return True


def _is_bounded_by_inputs(node: Node) -> bool:
    """Returns whether the result is about as small as the input, even though its shape is not known."""
    return Trait.VIEW in node.traits or node.op_type in ("Compress", "NonZero", "Slice", "Split", "Unique")


def _transposed_view(node: Node) -> list[Array] | None:
    """Returns a transposed matrix as a view, which a product can pack without the slow copy."""
    if node.op_type != "Transpose" or list(node.attributes.get("perm", (1, 0))) != [1, 0]:
        return None
    matrix = node.input(0).constant
    return [matrix.T] if matrix is not None and matrix.ndim == 2 and matrix.dtype == np.float32 else None
