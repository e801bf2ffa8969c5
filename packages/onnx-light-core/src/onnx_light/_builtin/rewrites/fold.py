"""Constant folding."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from ..._base.dtypes import Array
from ..._graph import Node, Value
from ..._rewrite import Editor

RANDOM = frozenset(
    [
        "Bernoulli",
        "Dropout",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    ]
)
_KEPT = RANDOM | {"DequantizeLinear"}  # quantized kernels want the weight as it is stored
# Without an inferred shape, the result of any other operator may be of any size.
_NO_LARGER = frozenset(["Compress", "NonZero", "Reshape", "Slice", "Split", "Squeeze", "Unique", "Unsqueeze"])


def _bytes(values: Iterable[Value | None]) -> int:
    return sum(value.constant.nbytes for value in values if value and value.constant is not None)


def _freed(node: Node) -> int:
    return _bytes({value for value in node.inputs if value and value.uses == 1})


def _flipped(node: Node) -> list[Array] | None:
    """A transposed matrix as a view, which a product can pack without the slow copy."""
    if node.op_type != "Transpose" or list(node.attributes.get("perm", (1, 0))) != [1, 0]:
        return None
    matrix = node.input(0).constant
    return [matrix.T] if matrix is not None and matrix.ndim == 2 and matrix.dtype == np.float32 else None


class Folder:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        # A chain that doubles its input at each step passes the test of `_growth`, so the sum is bounded too.
        constants = {v for node in editor._graph.nodes for v in node.inputs if v}
        self._room = 2 * _bytes(constants)

    def _growth(self, node: Node) -> float:
        """The bytes that the result needs beyond what the weights allow for, a wider type included."""
        total = 0
        for output in node.outputs:
            sizes = [dim for dim in output.shape or () if isinstance(dim, int)]
            if not output.dtype or len(sizes) != output.rank:
                return 0 if node.op_type in _NO_LARGER else math.inf
            total += math.prod(sizes) * output.dtype.numpy.itemsize
        return max(0, total - min(2 * _bytes(node.inputs), self._room + _freed(node)))

    def fold(self, node: Node) -> bool:
        for value in node.inputs:
            if value is not None and value.constant is None:
                return False
        if node.domain or node.op_type in _KEPT or node.subgraphs():
            return False
        growth, kernels = self._growth(node), self._editor._kernels
        if growth > self._editor._allowance.folded_bytes or kernels.guard(node, self._editor._library):
            return False
        results = _flipped(node) or kernels.evaluate(node)
        if results is None or not all(isinstance(result, np.ndarray) for result in results):
            return False
        folded = [Value.of(result, output.name) for result, output in zip(results, node.outputs, strict=True)]
        added = _bytes(folded) - _freed(node)
        if not self._editor.replace(node.outputs, folded):
            return False
        self._editor._allowance.folded_bytes -= int(growth)
        self._room = max(0, self._room + int(growth) - added)
        return True
