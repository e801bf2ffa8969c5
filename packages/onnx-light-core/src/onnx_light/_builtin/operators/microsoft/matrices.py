"""The distances between the rows of two matrices, and the inverse of a matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from onnx_light import Array, Node, kernel

from ...._contract.schema import Shapes
from .._cases import Call, Maker
from .._support import blocks, check_rank, check_shape, checked_shape, total, widened
from .common import DOMAIN, Inferred, dims_of, dtype_of, like_input, schema_of

_METRICS = ("euclidean", "sqeuclidean")


@kernel("CDist", DOMAIN)
@widened
def cdist(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    """It sums squared differences. Norms less twice the product would cancel for near neighbours."""
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    check_shape(b, "B", (len(b), a.shape[1]))
    y = np.empty(checked_shape((len(a), len(b)), a.itemsize), a.dtype)
    for rows in blocks(len(a), b.size):
        y[rows] = total(np.square(a[rows, None] - b), 2)[..., 0]
    return np.sqrt(y) if metric == "euclidean" else y


def _unsupported_metric(node: Node) -> str | None:
    if node.attribute("metric") in _METRICS:
        return None
    return (
        f"the metric {node.attribute('metric')!r} is not supported, only {' and '.join(_METRICS)}; "
        "convert the model without skl2onnx's option optim='cdist'"
    )


def _infer_cdist(node: Node) -> Inferred:
    return [(dtype_of(node), (dims_of(node, 0, 2)[0], dims_of(node, 1, 2)[0]))]


def _cdist_work(node: Node, inputs: Shapes, outputs: Shapes) -> int:
    return math.prod(outputs[0]) * inputs[0][1]


def _cdist_cases(make: Maker) -> Iterator[Call]:
    for rows, others, depth in (1, 1, 1), (0, 3, 2), (3, 4, 0), (5, 33, 7), (2, 9, 2100), (67, 131, 40):
        for metric in _METRICS:
            yield [make(rows, depth), make(others, depth)], {"metric": metric}


@kernel("Inverse", DOMAIN)
@widened
def inverse(x: Array) -> Array:
    check_rank(x, "X", 2, or_more=True)
    check_shape(x, "X", (*x.shape[:-1], x.shape[-2]))
    try:
        return np.linalg.inv(x)
    except np.linalg.LinAlgError:
        raise ValueError("a matrix is singular, and so has no inverse") from None


SCHEMAS = [
    schema_of(
        cdist, _infer_cdist, multiply_adds=_cdist_work, cases=_cdist_cases, unsupported=_unsupported_metric
    ),
    schema_of(inverse, like_input),
]
