"""Tree ensembles, in both ways that ONNX describes them."""

import operator
from functools import partial

import numpy as np
from single_node import SingleNode, floats

ml = partial(SingleNode, "ai.onnx.ml", version=3)

RULES = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}


def grow(prefix, targets, *, trees=7, modes=tuple(RULES), votes=None, positive=False):
    """Random ragged trees over five features, with thresholds that the samples often equal."""
    rng = np.random.default_rng(trees + targets)
    nodes, weights = [], []
    for tree in range(trees):
        depths = [0]
        for node, depth in enumerate(depths):
            if depth < 5 and rng.random() < 0.8:
                mode = str(rng.choice(modes))
                missing = int(mode == "BRANCH_NEQ" or rng.integers(2))
                split = (int(rng.integers(5)), float(rng.integers(-2, 3)), len(depths), len(depths) + 1)
                nodes.append((3 * tree, node, mode, *split, missing))
                depths += [depth + 1] * 2
                continue
            nodes.append((3 * tree, node, "LEAF", 0, 0.0, 0, 0, 0))
            for target in rng.permutation(targets)[:votes].tolist():
                weights.append((3 * tree, node, target, rng.random() / trees if positive else rng.normal()))
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in (*names, "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def rows(count=50, dtype=np.float32):
    x = np.rint(floats(count, 5) * 2)
    return (np.where(floats(count, 5, seed=1) > 1.3, np.nan, x) if np.dtype(dtype).kind == "f" else x).astype(
        dtype
    )


def stump(prefix="target", weights=(1.0, -1.0), **changes):
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0, 0],
        f"{prefix}_nodeids": [1, 2],
        f"{prefix}_ids": [0, 0],
        f"{prefix}_weights": weights and list(weights),
    } | changes


def regressor(x, **changes):
    return ml("TreeEnsembleRegressor", [x], **stump(**{"n_targets": 1} | changes))


def ensemble(x, **changes):
    """Two trees: a membership test above a threshold, and a second membership test."""
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_modes": np.uint8([6, 1, 6]),
        "nodes_featureids": [0, 1, 2],
        "nodes_splits": np.array([0, 1, 0], x.dtype),
        "nodes_truenodeids": [1, 1, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [0, 2, 4],
        "nodes_falseleafs": [1, 1, 1],
        "nodes_missing_value_tracks_true": [0, 1, 0],
        "membership_values": np.array([2, -1, 0, np.nan, 1, 3, np.nan], x.dtype),
        "leaf_targetids": [0, 1, 0, 1, 0],
        "leaf_weights": np.array([1.5, -2, 0.25, 3, -0.5], x.dtype),
    }
    return ml("TreeEnsemble", [x], version=5, **attributes | changes)
