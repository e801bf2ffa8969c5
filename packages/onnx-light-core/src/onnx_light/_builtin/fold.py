"""Constant folding."""

from __future__ import annotations

import math

import numpy as np

from .._graph import Node, Value
from .._rewrite import Editor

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


class Folder:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._budget = editor._limits.folded_bytes

    def _growth(self, node: Node) -> float:
        """The bytes that the result needs beyond twice those of the inputs, which allows for a wider type."""
        total = 0
        for output in node.outputs:
            sizes = [dim for dim in output.shape or () if isinstance(dim, int)]
            if not output.dtype or len(sizes) != output.rank:
                return 0 if node.op_type in _NO_LARGER else math.inf
            total += math.prod(sizes) * output.dtype.numpy.itemsize
        return max(0, total - 2 * sum(v.constant.nbytes for v in node.inputs if v and v.constant is not None))

    def fold(self, node: Node) -> bool:
        if node.domain or node.op_type in _KEPT or node._subgraphs():
            return False
        if any(value is not None and value.constant is None for value in node.inputs):
            return False
        growth, kernels = self._growth(node), self._editor._kernels
        if growth > self._budget or kernels.guard(node, self._editor._library):
            return False
        results = kernels.evaluate(node)
        if results is None or not all(isinstance(result, np.ndarray) for result in results):
            return False
        self._budget -= int(growth)
        folded = [
            Value._of(result, output.name) for result, output in zip(results, node.outputs, strict=True)
        ]
        return self._editor.replace(node.outputs, folded)
