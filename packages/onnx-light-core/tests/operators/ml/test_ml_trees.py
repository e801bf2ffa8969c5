from functools import partial
from statistics import NormalDist

import numpy as np
import pytest
from single_node import floats
from tree_models import RULES, ensemble, grow, ml, regressor, rows, stump

SIDES = np.float32([[-1], [1]])


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("targets", "votes"), [(1, 1), (4, 4), (9, 1)])
def test_regressor(aggregate, targets, votes):
    trees = grow("target", targets, votes=votes) | {"aggregate_function": aggregate}
    node = partial(ml, "TreeEnsembleRegressor", [rows()], n_targets=targets, **trees)
    # Added here, because onnxruntime drops the base value of a target that no leaf voted for.
    node(base_values=floats(targets).tolist()).gives(node().peer()[0] + floats(targets))


@pytest.mark.parametrize("x", [rows(1500), rows(1), rows(0), rows(dtype=np.float64)])
def test_regressor_inputs(x):
    trees = grow("target", 2, trees=40, modes=["BRANCH_LEQ"])
    node = ml("TreeEnsembleRegressor", [x], n_targets=2, version=1, **trees)
    node.gives(*(node.peer() if len(x) else [np.empty((0, 2), np.float32)]))


@pytest.mark.parametrize("mode", RULES)
@pytest.mark.parametrize("missing", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rule_around_its_threshold(mode, missing, dtype):
    on = dtype(np.float32(0.1))
    x = np.array([on, np.nextafter(on, dtype(1)), np.nextafter(on, dtype(0)), np.inf, -np.inf, np.nan], dtype)
    holds = np.where(np.isnan(x), missing, RULES[mode](x, on))
    regressor(
        x[:, None],
        nodes_modes=[mode, "LEAF", "LEAF"],
        nodes_values=[0.1, 0.0, 0.0],
        nodes_missing_value_tracks_true=[missing, 0, 0],
    ).gives(np.where(holds, 1, -1).astype(np.float32)[:, None])


def test_double_thresholds_keep_their_precision():
    regressor(
        np.array([[0.1], [np.nextafter(0.1, 1)]]),
        nodes_values=None,
        nodes_values_as_tensor=np.array([0.1, 0, 0]),
        weights=None,
        target_weights_as_tensor=np.array([1.0, 2.0]),
        base_values_as_tensor=np.array([0.5]),
    ).gives(np.float32([[1.5], [2.5]]))


def test_nodes_in_any_order():
    regressor(
        SIDES,
        nodes_nodeids=[2, 1, 70],
        nodes_modes=["LEAF", "LEAF", "BRANCH_LEQ"],
        nodes_truenodeids=[0, 0, 1],
        nodes_falsenodeids=[0, 0, 2],
    ).gives(-SIDES)


def test_one_target_is_transformed_too():
    regressor(SIDES, post_transform="LOGISTIC").gives(1 / (1 + np.exp(SIDES)))


@pytest.mark.parametrize("p", [1e-30, 1e-6, 0.02, 0.03, 0.4, 0.9, 0.999])
def test_probit(p):
    expected = np.float32([[NormalDist().inv_cdf(float(np.float32(p)))], [np.inf]])
    regressor(SIDES, weights=(p, 1.0), post_transform="PROBIT").gives(expected, rtol=2e-7, atol=0)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, 3, 5]}, {"classlabels_strings": list("cab")}])
def test_classifier(transform, labels):
    trees = grow("class", 3) | labels | {"base_values": [0.5, -1.0, 0.25]}
    ml("TreeEnsembleClassifier", [rows()], outputs=2, post_transform=transform, **trees).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_classifier_input_types(dtype):
    trees = grow("class", 9, votes=1, positive=True) | {"classlabels_int64s": list(range(9))}
    ml(
        "TreeEnsembleClassifier", [rows(dtype=dtype)], outputs=2, post_transform="SOFTMAX_ZERO", **trees
    ).matches_onnxruntime()


@pytest.mark.parametrize(("positive", "transform"), [(True, "NONE"), (False, "NONE"), (False, "LOGISTIC")])
@pytest.mark.parametrize("base", [None, [0.0625]])
@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, 3]}, {"classlabels_strings": ["no", "yes"]}])
def test_binary_classifier_with_one_score(positive, transform, base, labels):
    trees = grow("class", 1, positive=positive) | labels
    ml(
        "TreeEnsembleClassifier", [rows()], outputs=2, post_transform=transform, base_values=base, **trees
    ).matches_onnxruntime()


def test_binary_classifier_with_two_scores_picks_the_higher():
    trees = stump("class", (0.8, 0.2, 0.3, 0.7), class_ids=[0, 1, 0, 1], classlabels_int64s=[5, 7])
    trees |= {"class_treeids": [0, 0, 0, 0], "class_nodeids": [1, 1, 2, 2]}
    ml("TreeEnsembleClassifier", [SIDES], outputs=2, **trees).gives(
        np.int64([5, 7]), np.float32([[0.8, 0.2], [0.3, 0.7]])
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_nodeids": [0, 1, 1]}, "node 1 twice"),
        ({"nodes_featureids": [1, 0, 0]}, "at least 2 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature id"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode"),
        ({"nodes_values": [0.0]}, "nodes_values must have 3"),
        ({"target_ids": [0, 1]}, "target or class id"),
        ({"target_treeids": [0, 4]}, "tree 4 has no node 2"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
        ({"post_transform": "TANH"}, "post_transform"),
    ],
)
def test_malformed_trees(changes, message):
    regressor(SIDES, **changes).fails(message)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("code", range(4))
def test_tree_ensemble(dtype, code):
    ensemble(rows(dtype=dtype), aggregate_function=code).matches_onnxruntime()
    # onnxruntime swaps the specification's codes for SOFTMAX and LOGISTIC.
    expected = ensemble(rows(dtype=dtype), post_transform={1: 2, 2: 1}.get(code, code)).peer()
    ensemble(rows(dtype=dtype), post_transform=code).gives(*expected)


def test_tree_ensemble_float16():
    ensemble(rows(dtype=np.float16)).gives(ensemble(rows()).peer()[0].astype(np.float16))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tree_roots": [3]}, "root"),
        ({"nodes_truenodeids": [1, 5, 3]}, "leaf index"),
        ({"nodes_truenodeids": [0, 1, 3]}, "cycle"),
        ({"nodes_modes": np.uint8([6, 7, 6])}, "mode"),
        ({"membership_values": np.float32([1, np.nan])}, "2 sets"),
    ],
)
def test_malformed_tree_ensemble(changes, message):
    ensemble(rows(), **changes).fails(message)
