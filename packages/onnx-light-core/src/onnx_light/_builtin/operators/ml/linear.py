"""Linear classifiers and regressors."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Node, Schema, kernel

from .._support import matrix_product
from .common import (
    DOMAIN,
    Attributes,
    Inferred,
    class_labels,
    infer_classifier,
    matrix,
    sample_count,
    samples,
    vector,
    with_defaults,
)
from .scores import both_classes, identity, post_transform, probit


class _Affine:
    def __init__(self, attributes: Attributes, columns: int) -> None:
        self._weights = matrix(attributes, "coefficients", columns).T
        given = attributes.get("intercepts")
        self._intercepts = vector(attributes, "intercepts", np.float32, columns) if given else np.float32(0)

    def __call__(self, x: Array) -> Array:
        x = samples(x, len(self._weights)).astype(np.float32, copy=False)
        return matrix_product(x, self._weights) + self._intercepts


@kernel("LinearRegressor", DOMAIN)
class LinearRegressor:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        self._affine = _Affine(attributes, attributes["targets"])
        self._transform = post_transform(attributes)

    def __call__(self, x: Array) -> Array:
        return self._transform(self._affine(x))


@kernel("LinearClassifier", DOMAIN)
class LinearClassifier:
    """`multi_class` records how the model was trained; post_transform alone decides the scores."""

    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        self._labels = class_labels(attributes)
        self._has_one_score = self._labels.size == 2 and len(attributes.get("intercepts", ())) == 1
        self._affine = _Affine(attributes, 1 if self._has_one_score else self._labels.size)
        self._transform = post_transform(attributes)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        scores = self._affine(x)
        if self._has_one_score:
            winners = (scores[:, 0] > 0).astype(np.intp)
            scores = both_classes(scores[:, 0], is_probability=self._transform in (identity, probit))
        else:
            winners = scores.argmax(axis=1)
        return self._labels[winners], self._transform(scores)


def _infer_regressor(node: Node) -> Inferred:
    return [(DType.FLOAT, (sample_count(node), node.attribute("targets")))]


SCHEMAS = [
    Schema("LinearClassifier", DOMAIN, infer_classifier),
    Schema("LinearRegressor", DOMAIN, _infer_regressor),
]
