"""A checked, flat form of a tree ensemble, and its evaluation on all samples and trees at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnx_light import Array

from .._support import check_range, checked_shape, positive

# In the order of TreeEnsemble's integer codes.
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
MEMBER = MODES.index("BRANCH_MEMBER")

# Whether each mode holds for a value below, on and above the threshold. A set's member counts as "on".
_HOLDS = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 1, 0]], bool)
_MISSING = 3  # the fourth outcome, for NaN
_OUTCOMES = 4
_WALKS_PER_CHUNK = 1 << 15  # keeps the working arrays in the second-level cache


@dataclass(frozen=True)
class Branches:
    """Parallel arrays, one entry a branch. A child or root is a branch's index, or ~index for a leaf."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Array | None = None  # the sets of the membership branches in order, each ended by NaN


@dataclass(frozen=True)
class Votes:
    """Parallel arrays: reaching a leaf gives a weight to a target. A leaf has any number of votes."""

    leaves: Array
    targets: Array
    weights: Array
    leaf_count: int
    target_count: int


def _check_acyclic(children: Array) -> None:
    """Removes branches without a parent, level by level; only a cycle can outlast that."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    level = np.flatnonzero(parents == 0)
    while level.size:
        below = children[level]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    if parents.any():
        raise ValueError("the nodes of a tree form a cycle")


class _Sets:
    """The sets of all membership branches, as one sorted array of (branch, value) keys."""

    def __init__(self, modes: Array, members: Array) -> None:
        self.is_set = modes == MEMBER
        owners = np.flatnonzero(self.is_set)
        ends = np.isnan(members)
        count = int(ends.sum()) + int(members.size > 0 and not ends[-1])
        if count != owners.size:
            raise ValueError(f"membership_values must hold {owners.size} sets, got {count}")
        values, ranks = np.unique(members[~ends], return_inverse=True)
        # The last entries match nothing, and keep every search inside the arrays.
        self._values = np.append(values, np.nan)
        keys = owners[np.cumsum(ends)[~ends]] * self._values.size + ranks
        self._keys = np.append(np.sort(keys), np.iinfo(np.int64).max)

    def contain(self, branches: Array, values: Array) -> Array:
        ranks = np.searchsorted(self._values[:-1], values)
        keys = branches * self._values.size + ranks
        return (self._values[ranks] == values) & (self._keys[np.searchsorted(self._keys, keys)] == keys)


class Forest:
    def __init__(self, branches: Branches, votes: Votes, aggregate: str) -> None:
        checked_shape([positive(votes.target_count, "n_targets")], 8)
        check_range(votes.targets, "a target or class id", 0, votes.target_count - 1)
        check_range(branches.modes, "a node's mode", 0, len(MODES) - 1)
        check_range(branches.features, "a feature id", 0, np.iinfo(np.int32).max)
        _check_acyclic(np.stack([branches.if_true, branches.if_false], axis=1))

        holds = _HOLDS[branches.modes]
        unordered = np.isnan(branches.thresholds) & (branches.modes != MEMBER)
        holds[unordered] = (branches.modes[unordered] == MODES.index("BRANCH_NEQ"))[:, None]
        holds = np.column_stack([holds, branches.missing_is_true])
        self._next = np.where(holds, branches.if_true[:, None], branches.if_false[:, None]).ravel()
        self._roots, self._features, self._thresholds = branches.roots, branches.features, branches.thresholds
        self._width = int(branches.features.max(initial=-1)) + 1
        members = np.empty(0) if branches.members is None else branches.members
        self._sets = _Sets(branches.modes, members) if (branches.modes == MEMBER).any() else None

        # Most votes of a random forest are zeros, which only a minimum or a maximum can notice.
        kept = np.flatnonzero((votes.weights != 0) | (aggregate in ("MIN", "MAX")))
        kept = kept[np.argsort(votes.leaves[kept], kind="stable")]
        self._targets, self._weights = votes.targets[kept], votes.weights[kept].astype(np.float64)
        self._vote_counts = np.bincount(votes.leaves[kept], minlength=votes.leaf_count)
        self._vote_ends = np.cumsum(self._vote_counts)
        self._target_count, self._aggregate = votes.target_count, aggregate

    def __call__(self, x: Array) -> Array:
        """Returns the float64 scores, of shape (samples, targets)."""
        if x.shape[1] < self._width:
            raise ValueError(f"expected at least {self._width} features, got {x.shape[1]}")
        if x.dtype.kind != "f":
            x = x.astype(self._thresholds.dtype)
        scores = np.empty(checked_shape((len(x), self._target_count), 8))
        step = max(1, _WALKS_PER_CHUNK // max(1, self._roots.size))
        for start in range(0, len(x), step):
            scores[start : start + step] = self._score(self._walk(x[start : start + step]))
        return scores

    def _walk(self, x: Array) -> Array:
        """Returns the leaf that each sample reaches in each tree. Each pass goes one level down."""
        flat, has_missing = x.ravel(), np.isnan(x).any()
        reached = np.tile(self._roots, len(x))
        walks = np.flatnonzero(reached >= 0)
        at, row_starts = reached[walks], walks // max(1, self._roots.size) * x.shape[1]
        while walks.size:
            values, thresholds = flat[row_starts + self._features[at]], self._thresholds[at]
            outcome = (values >= thresholds).view(np.int8) + (values > thresholds)
            if self._sets is not None:
                asks = self._sets.is_set[at]
                outcome[asks] = self._sets.contain(at[asks], values[asks])
            if has_missing:
                outcome[np.isnan(values)] = _MISSING
            at = self._next[at * _OUTCOMES + outcome]
            if at.min() < 0:
                reached[walks] = at
                going = np.flatnonzero(at >= 0)
                walks, at, row_starts = walks[going], at[going], row_starts[going]
        return ~reached.reshape(len(x), self._roots.size)

    def _score(self, leaves: Array) -> Array:
        counts = self._vote_counts[leaves]
        votes = np.repeat(self._vote_ends[leaves].ravel() - np.cumsum(counts), counts.ravel())
        votes += np.arange(votes.size)
        size = len(leaves) * self._target_count
        cells = np.repeat(np.arange(0, size, self._target_count), counts.sum(axis=1)) + self._targets[votes]
        weights = self._weights[votes]
        scores: Array
        if self._aggregate in ("MIN", "MAX"):
            scores = np.zeros(size)
            scores[cells] = weights  # any vote of its own starts a cell; one without votes stays zero
            (np.minimum if self._aggregate == "MIN" else np.maximum).at(scores, cells, weights)
        else:
            scores = np.bincount(cells, weights, size)
            if self._aggregate == "AVERAGE":
                scores = scores / max(1, self._roots.size)
        return scores.reshape(len(leaves), self._target_count)
