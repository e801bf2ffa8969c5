"""Support vector machines, in LIBSVM's layout."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Node, Schema, kernel

from .._support import one_of
from ..arithmetic.activations import sigmoid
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
from .scores import both_classes, post_transform

_MIN_PROBABILITY = 1e-7


class _Similarity:
    """The kernel function between samples and support vectors.

    It works in float64: the expanded squared distance and the alternating sums after it both cancel.
    """

    def __init__(self, attributes: Attributes, count: int) -> None:
        self._kind = attributes["kernel_type"]
        one_of(self._kind, ("LINEAR", "POLY", "RBF", "SIGMOID"), "kernel_type")
        given = attributes.get("kernel_params")
        parameters = vector(attributes, "kernel_params", np.float64, 3) if given else np.zeros(3)
        self._gamma, self._offset, self._degree = map(float, parameters)
        self._vectors = matrix(attributes, "support_vectors", count).T.astype(np.float64)
        self._squares = np.square(self._vectors).sum(axis=0)

    def __call__(self, x: Array) -> Array:
        x = samples(x, len(self._vectors)).astype(np.float64)
        dots = x @ self._vectors
        if self._kind == "RBF":
            distances = np.square(x).sum(axis=1, keepdims=True) + self._squares - 2 * dots
            return np.exp(-self._gamma * np.maximum(distances, 0))
        if self._kind == "POLY":
            return (self._gamma * dots + self._offset) ** self._degree
        if self._kind == "SIGMOID":
            return np.tanh(self._gamma * dots + self._offset)
        return dots


def _couple(wins: Array) -> Array:
    """Returns class probabilities from wins[sample, i, j], the probability that class i beats class j.

    This is the second method of Wu, Lin and Weng (2004). Each sample stops where LIBSVM would stop it,
    since the training library's answer is that iterate and not the exact solution.
    """
    count, classes, _ = wins.shape
    diagonal = np.square(wins).sum(axis=1)
    q = -wins * wins.transpose(0, 2, 1) + diagonal[:, :, None] * np.eye(classes)
    p = np.full((count, classes), 1 / classes)
    for _ in range(max(100, classes)):
        gradient = np.einsum("nij,nj->ni", q, p)
        moving = np.abs(gradient - (p * gradient).sum(axis=1, keepdims=True)).max(axis=1) >= 0.005 / classes
        if not moving.any():
            break
        for i in range(classes):
            step = moving * ((p * gradient).sum(axis=1) - gradient[:, i]) / diagonal[:, i]
            p[:, i] += step
            p /= 1 + step[:, None]
            gradient = (gradient + step[:, None] * q[:, i]) / (1 + step[:, None])
    return np.where(np.isnan(gradient), np.nan, p)


class _OneAgainstOne:
    """One decision for each pair of classes; the class that wins most pairs is the label."""

    def __init__(self, attributes: Attributes, classes: int) -> None:
        counts = vector(attributes, "vectors_per_class", np.int64, classes)
        if (counts < 0).any():
            raise ValueError(f"vectors_per_class must not be negative, got {counts.min()}")
        total = int(counts.sum())
        self._similarity = _Similarity(attributes, total)
        coefficients = vector(attributes, "coefficients", np.float64, (classes - 1) * total)
        self._splits = np.cumsum(counts)[:-1]
        self._coefficients = np.split(coefficients.reshape(classes - 1, total).T, self._splits)
        pairs = classes * (classes - 1) // 2
        self._rho = vector(attributes, "rho", np.float64, pairs)
        self._first, self._second = np.triu_indices(classes, 1)
        self._platt = None
        if attributes.get("prob_a") or attributes.get("prob_b"):
            self._platt = [vector(attributes, name, np.float64, pairs) for name in ("prob_a", "prob_b")]

    def __call__(self, x: Array) -> tuple[Array, Array]:
        first, second = self._first, self._second
        by_class = np.split(self._similarity(x), self._splits, axis=1)
        # against[sample, i, j]: what the vectors of class i say about the j-th of the other classes.
        against = np.stack([s @ c for s, c in zip(by_class, self._coefficients, strict=True)], axis=1)
        decisions = against[:, first, second - 1] + against[:, second, first] + self._rho
        winners = self._table(decisions > 0).sum(axis=2).argmax(axis=1)
        if self._platt is not None:
            chances = sigmoid(-(decisions * self._platt[0] + self._platt[1]))
            return winners, _couple(self._table(np.clip(chances, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)))
        if first.size == 1:
            return winners, both_classes(decisions[:, 0], is_probability=False)
        return winners, decisions

    def _table(self, first_wins: Array) -> Array:
        classes = len(self._coefficients)
        table = np.zeros((len(first_wins), classes, classes))
        table[:, self._first, self._second] = first_wins
        table[:, self._second, self._first] = 1.0 - first_wins
        return table


class _Hyperplanes:
    """A machine without support vectors: `coefficients` are the weights, one row a score."""

    def __init__(self, attributes: Attributes, columns: int) -> None:
        self._weights = matrix(attributes, "coefficients", columns).T.astype(np.float64)
        self._rho = vector(attributes, "rho", np.float64)
        if self._rho.size not in (1, columns):
            raise ValueError(f"rho must have 1 or {columns} values, got {self._rho.size}")

    def __call__(self, x: Array) -> tuple[Array, Array]:
        scores = samples(x, len(self._weights)) @ self._weights + self._rho
        return scores.argmax(axis=1), scores


@kernel("SVMClassifier", DOMAIN)
class SVMClassifier:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        self._labels = class_labels(attributes)
        machine = _OneAgainstOne if any(attributes.get("vectors_per_class", ())) else _Hyperplanes
        self._machine = machine(attributes, self._labels.size)
        self._transform = post_transform(attributes)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        winners, scores = self._machine(x)
        return self._labels[winners], self._transform(scores).astype(np.float32)


@kernel("SVMRegressor", DOMAIN)
class SVMRegressor:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        count = attributes["n_supports"]
        self._similarity = _Similarity(attributes, count) if count else None
        self._planes = _Hyperplanes(attributes, 1)
        self._one_class = attributes["one_class"]
        self._transform = post_transform(attributes)
        if count:
            vector(attributes, "coefficients", np.float32, count)

    def __call__(self, x: Array) -> Array:
        _, scores = self._planes(x if self._similarity is None else self._similarity(x))
        if self._one_class:
            scores = np.where(scores > 0, 1.0, -1.0)
        return self._transform(scores).astype(np.float32)


def _infer_classifier(node: Node) -> Inferred:
    columns = class_labels(node.attributes).size
    scores_pairs = any(node.attributes.get("vectors_per_class", ())) and not node.attributes.get("prob_a")
    if scores_pairs and columns != 2:
        columns = columns * (columns - 1) // 2
    return infer_classifier(node, columns)


SCHEMAS = [
    Schema("SVMClassifier", DOMAIN, _infer_classifier),
    Schema("SVMRegressor", DOMAIN, lambda node: [(DType.FLOAT, (sample_count(node), 1))]),
]
