"""Compiled forms of the operators that move strings around in a pipeline. The CPU plugin's rewrite uses them.

Each has its operator's name and then `Strings`. It leaves unusual shapes and all errors to the NumPy kernel.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx_light import Array, DType, Kernel, Node, Schema, Trait, kernel

from .... import _native
from ..arithmetic.elementwise import where
from ..tensors.indexing import gather
from ..tensors.movement import concat
from ..tensors.shapes import flatten, reshape
from .common import Inferred
from .features import array_feature_extractor

_DOMAIN = "onnx_light"


def _general(numpy_kernel: Kernel, node: Node) -> Callable[..., Array]:
    attributes = dict(node.attributes)
    return lambda *inputs: np.asarray(numpy_kernel(*inputs, **attributes), object, order="C")


@kernel("ArrayFeatureExtractorStrings", _DOMAIN)
class ArrayFeatureExtractorStrings:
    def __init__(self, node: Node) -> None:
        general = _general(array_feature_extractor, node)
        self.compiled = _native.GatherStrings(general, axis=-1, extracts_features=True)


@kernel("ConcatStrings", _DOMAIN)
class ConcatStrings:
    def __init__(self, node: Node) -> None:
        self.compiled = _native.ConcatStrings(
            _general(concat, node), len(node.inputs), node.attribute("axis")
        )


@kernel("FlattenStrings", _DOMAIN)
class FlattenStrings:
    def __init__(self, node: Node) -> None:
        self.compiled = _native.FlattenStrings(_general(flatten, node), node.attribute("axis"))


@kernel("GatherStrings", _DOMAIN)
class GatherStrings:
    def __init__(self, node: Node) -> None:
        general = _general(gather, node)
        self.compiled = _native.GatherStrings(general, node.attribute("axis"), extracts_features=False)


@kernel("ReshapeStrings", _DOMAIN)
class ReshapeStrings:
    def __init__(self, node: Node) -> None:
        self.compiled = _native.ReshapeStrings(_general(reshape, node))


@kernel("WhereStrings", _DOMAIN)
class WhereStrings:
    def __init__(self, node: Node) -> None:
        self.compiled = _native.WhereStrings(_general(where, node))


def _infer(node: Node) -> Inferred:
    """The result gets its shape from the value that it replaces."""
    return [(DType.STRING, None)]


_ATTRIBUTES: dict[str, dict[str, int]] = {
    "ArrayFeatureExtractorStrings": {},
    "ConcatStrings": {"axis": 1},
    "FlattenStrings": {"axis": 1},
    "GatherStrings": {"axis": 0},
    "ReshapeStrings": {"allowzero": 0},
    "WhereStrings": {},
}
SCHEMAS = [
    Schema(op_type, _DOMAIN, _infer, traits=Trait.MOVEMENT, attributes=attributes)
    for op_type, attributes in _ATTRIBUTES.items()
]
