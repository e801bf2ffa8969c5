"""Tree ensembles: the attributes of each operator, read into a Forest."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, DType, Node, Schema, kernel

from .._support import check_range, one_of
from .common import (
    DOMAIN,
    Attributes,
    Inferred,
    choose,
    class_labels,
    infer_classifier,
    input_type,
    sample_count,
    samples,
    vector,
    with_defaults,
)
from .forest import AGGREGATES, MEMBER, MODES, Branches, Forest, Votes
from .scores import TRANSFORMS, both_classes, identity, post_transform, probit

_LEAF = -1
_MODE_CODES = {"LEAF": _LEAF} | {mode: code for code, mode in enumerate(MODES[:MEMBER])}


def _reals(attributes: Attributes, name: str, size: int | None = None) -> Array:
    """Returns a list of float32, or its `_as_tensor` twin, which keeps its own precision."""
    twin = f"{name}_as_tensor"
    if twin in attributes:
        return vector(attributes, twin, None, size)
    return vector(attributes, name, np.float32, size)


def _missing_is_true(attributes: Attributes, size: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return vector(attributes, name, bool, size) if attributes.get(name) else np.zeros(size, bool)


class _NodeIndex:
    """Finds a node's position in the attributes from its tree id and node id."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self._trees, self._nodes = trees, nodes
        keys = self._key(trees, nodes)
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        if (repeated := self._order[1:][self._keys[1:] == self._keys[:-1]]).size:
            raise ValueError(f"tree {trees[repeated[0]]} has node {nodes[repeated[0]]} twice")

    @staticmethod
    def _key(trees: Array, nodes: Array) -> Array:
        return (trees << 32) + nodes

    def __call__(self, trees: Array, nodes: Array) -> Array:
        found = self._order.take(np.searchsorted(self._keys, self._key(trees, nodes)), mode="clip")
        if (absent := (self._trees[found] != trees) | (self._nodes[found] != nodes)).any():
            raise ValueError(f"tree {trees[absent][0]} has no node {nodes[absent][0]}")
        return found


def _read_by_ids(attributes: Attributes, prefix: str, target_count: int) -> tuple[Branches, Votes]:
    """Reads the encoding of the classifier and the regressor, in which nodes name each other by id."""
    names = attributes.get("nodes_modes", ())
    if not (size := len(names)):
        raise ValueError("nodes_modes must list at least one node")
    codes = {name: choose("a node's mode", name, _MODE_CODES) for name in set(names)}
    modes = np.fromiter(map(codes.__getitem__, names), np.int64, size)
    trees, nodes, features, if_true, if_false = (
        vector(attributes, f"nodes_{name}ids", np.int64, size)
        for name in ("tree", "node", "feature", "truenode", "falsenode")
    )
    find = _NodeIndex(trees, nodes)
    is_branch = modes != _LEAF
    if_true, if_false = (find(trees[is_branch], ids[is_branch]) for ids in (if_true, if_false))

    is_root = np.ones(size, bool)
    is_root[if_true] = is_root[if_false] = False
    roots = np.flatnonzero(is_root)[np.unique(trees[is_root], return_index=True)[1]]
    codes_of = np.where(is_branch, np.cumsum(is_branch) - 1, ~np.arange(size))
    branches = Branches(
        roots=codes_of[roots],
        modes=modes[is_branch],
        features=features[is_branch],
        thresholds=_reals(attributes, "nodes_values", size)[is_branch],
        if_true=codes_of[if_true],
        if_false=codes_of[if_false],
        missing_is_true=_missing_is_true(attributes, size)[is_branch],
    )
    weights = _reals(attributes, f"{prefix}_weights")
    vote_trees, vote_nodes, targets = (
        vector(attributes, f"{prefix}_{name}", np.int64, weights.size)
        for name in ("treeids", "nodeids", "ids")
    )
    return branches, Votes(find(vote_trees, vote_nodes), targets, weights, size, target_count)


def _base_values(attributes: Attributes, size: int) -> Array:
    base = _reals(attributes, "base_values")
    if base.size not in (0, 1, size):
        raise ValueError(f"base_values must have {size} values, got {base.size}")
    return np.pad(base, (0, size - base.size))


@kernel("TreeEnsembleRegressor", DOMAIN)
class TreeEnsembleRegressor:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        targets = attributes.get("n_targets", 1)
        aggregate = attributes["aggregate_function"]
        one_of(aggregate, AGGREGATES, "aggregate_function")
        self._forest = Forest(*_read_by_ids(attributes, "target", targets), aggregate)
        self._base = _base_values(attributes, targets)
        self._transform = post_transform(attributes)

    def __call__(self, x: Array) -> Array:
        return self._transform(self._forest(samples(x)) + self._base).astype(np.float32)


@kernel("TreeEnsembleClassifier", DOMAIN)
class TreeEnsembleClassifier:
    """Exporters give a binary model one score, that of the second class, and file it under class 0.

    The specification is silent on this. As in onnxruntime, that score is a probability if no weight
    is negative and no transform makes one of it, and otherwise a margin around zero.
    """

    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        self._labels = class_labels(attributes)
        branches, votes = _read_by_ids(attributes, "class", self._labels.size)
        self._forest = Forest(branches, votes, "SUM")
        self._base = _base_values(attributes, self._labels.size)
        self._transform = post_transform(attributes)
        scored = np.flatnonzero(np.bincount(votes.targets))
        self._only_column = int(scored[0]) if self._labels.size == 2 and scored.size == 1 else None
        self._derives_other = self._only_column == 0 and _reals(attributes, "base_values").size < 2
        self._is_probability = self._transform in (identity, probit) and bool((votes.weights >= 0).all())

    def __call__(self, x: Array) -> tuple[Array, Array]:
        # Rounded first, so that the label agrees with the scores that the caller sees.
        scores = (self._forest(samples(x)) + self._base).astype(np.float32)
        if self._only_column is None:
            winners = scores.argmax(axis=1)
        else:
            score = scores[:, self._only_column]
            winners = (score > (0.5 if self._is_probability else 0)).astype(np.intp)
            if self._derives_other:
                scores = both_classes(score, is_probability=self._is_probability)
        return self._labels[winners], self._transform(scores)


@kernel("TreeEnsemble", DOMAIN, since=5)
class TreeEnsemble:
    def __init__(self, node: Node) -> None:
        attributes = with_defaults(node)
        modes = vector(attributes, "nodes_modes", np.int64)
        weights = vector(attributes, "leaf_weights", None)
        roots = vector(attributes, "tree_roots", np.int64)
        check_range(roots, "a tree's root", 0, modes.size - 1)

        def children(side: str) -> Array:
            ids = vector(attributes, f"nodes_{side}nodeids", np.int64, modes.size)
            is_leaf = vector(attributes, f"nodes_{side}leafs", bool, modes.size)
            check_range(ids[is_leaf], "a leaf index", 0, weights.size - 1)
            check_range(ids[~is_leaf], "a node index", 0, modes.size - 1)
            return np.where(is_leaf, ~ids, ids)

        branches = Branches(
            roots=roots,
            modes=modes,
            features=vector(attributes, "nodes_featureids", np.int64, modes.size),
            thresholds=vector(attributes, "nodes_splits", None, modes.size),
            if_true=children("true"),
            if_false=children("false"),
            missing_is_true=_missing_is_true(attributes, modes.size),
            members=vector(attributes, "membership_values", np.float64),
        )
        targets = vector(attributes, "leaf_targetids", np.int64, weights.size)
        votes = Votes(np.arange(weights.size), targets, weights, weights.size, attributes.get("n_targets", 1))
        aggregate = attributes["aggregate_function"]
        self._forest = Forest(
            branches, votes, choose("aggregate_function", aggregate, dict(enumerate(AGGREGATES)))
        )
        transform = attributes["post_transform"]
        self._transform = choose("post_transform", transform, dict(enumerate(TRANSFORMS.values())))

    def __call__(self, x: Array) -> Array:
        return self._transform(self._forest(samples(x))).astype(x.dtype)


def _infer_regressor(node: Node) -> Inferred:
    dtype = input_type(node)[0] if node.op_type == "TreeEnsemble" else DType.FLOAT
    return [(dtype, (sample_count(node), node.attributes.get("n_targets", 1)))]


SCHEMAS = [
    Schema("TreeEnsemble", DOMAIN, _infer_regressor),
    Schema("TreeEnsembleClassifier", DOMAIN, infer_classifier),
    Schema("TreeEnsembleRegressor", DOMAIN, _infer_regressor),
]
