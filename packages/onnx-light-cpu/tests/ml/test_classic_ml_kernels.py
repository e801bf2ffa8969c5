"""The kernels of ai.onnx.ml against the core's, which are tested against onnxruntime."""

import itertools

import numpy as np
import pytest
from graph_builder import Graph
from onnx import helper
from single_node import SingleNode, floats
from tree_models import RULES, ensemble, grow, regressor, rows, stump

import onnx_light

CPU = "onnx_light_cpu"
NUMBERS = [np.float32, np.float64, np.int32, np.int64]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
EDGES = [0.0, -0.0, 1e-45, -1e-45, 0.1, -0.1, 1, -1, 3e38, -3e38, np.inf, -np.inf, np.nan, -np.nan]


def ml(op_type, *inputs, version=3, **attributes):
    return SingleNode("ai.onnx.ml", op_type, inputs, version=version, **attributes)


def values(count, seed=0):
    return floats(count, seed=seed).tolist()


def check(node, tolerance=0, library=CPU):
    """Without a tolerance, the numbers must be the same."""
    session = onnx_light.InferenceSession(node.model, threads=2)
    assert (session.explain()[0].op_type, session.explain()[0].library) == (node.op_type, library)
    for got, wanted in zip(session.run(None, node.feeds), node.run(["onnx_light"]), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if tolerance and got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("count", [0, 1, 7, 8, 21, 1100])
@pytest.mark.parametrize(("targets", "votes"), [(1, 1), (4, 4), (9, 1)])
def test_trees_by_rows_and_votes(count, targets, votes):
    trees = grow("target", targets, trees=19, votes=votes)
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        check(
            ml("TreeEnsembleRegressor", rows(count), n_targets=targets, aggregate_function=aggregate, **trees)
        )


def test_leaves_with_very_different_numbers_of_votes():
    trees = grow("target", 30)
    kept = np.array(trees["target_nodeids"]) % 16 == 5
    trees["target_weights"] = (kept * trees["target_weights"]).tolist()
    check(ml("TreeEnsembleRegressor", rows(), n_targets=30, **trees))


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_every_rule_at_every_edge(dtype, precision):
    """One stump, with a target of its own, for each rule, threshold and way for missing values."""
    with np.errstate(all="ignore"):
        thresholds = np.array([*EDGES, 1e-60, -1e-60, 1e60, -1e60, 2**24, 2**24 + 1]).astype(precision)
        x = thresholds.astype(dtype)
        near = [np.nextafter(x, dtype(s * np.inf)) if x.dtype.kind == "f" else x + s for s in (-1, 1)]
    cases = list(itertools.product(RULES, thresholds, (0, 1)))
    stumps = [
        stump(
            nodes_treeids=[i] * 3,
            nodes_modes=[mode, "LEAF", "LEAF"],
            nodes_values=[threshold] * 3,
            nodes_missing_value_tracks_true=[missing] * 3,
            target_treeids=[i, i],
            target_ids=[i, i],
        )
        for i, (mode, threshold, missing) in enumerate(cases)
    ]
    trees = {name: [item for one in stumps for item in one[name]] for name in stumps[0]}
    trees["nodes_values_as_tensor"] = np.array(trees.pop("nodes_values"), precision)
    check(ml("TreeEnsembleRegressor", np.concatenate([x, *near])[:, None], n_targets=len(cases), **trees))


def test_a_deep_chain_whose_branches_share_leaves():
    depth = 200
    ids = list(range(depth + 2))
    node = regressor(
        np.arange(-2, 203, dtype=np.float32)[:, None],
        nodes_treeids=[0] * len(ids),
        nodes_nodeids=ids,
        nodes_featureids=[0] * len(ids),
        nodes_modes=["BRANCH_LT"] * depth + ["LEAF"] * 2,
        nodes_values=list(map(float, ids)),
        nodes_truenodeids=[depth + i % 2 for i in ids],
        nodes_falsenodeids=[i + 1 for i in ids],
        target_nodeids=[depth, depth + 1],
    )
    check(node)


def test_trees_that_are_only_a_leaf():
    names = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    leaf = {f"nodes_{name}": [0] for name in names} | {"nodes_modes": ["LEAF"], "nodes_values": [0.0]}
    for width in (0, 3):
        check(regressor(floats(9, width), weights=(1.0, 2.0), target_nodeids=[0, 0], **leaf))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [0, 1])
@pytest.mark.parametrize("members", [[], [0], [2, 2, -1], [-4, -3, -1, -0.0, 1, 3, 4, 0.5, np.inf]])
def test_membership(dtype, missing, members):
    sets = np.array([*members, np.nan, 1, 3], dtype)
    check(ensemble(rows(99, dtype), membership_values=sets, nodes_missing_value_tracks_true=[missing] * 3))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("classes", "scored"), [(2, 1), (2, 2), (11, 11)])
@pytest.mark.parametrize("positive", [False, True])
def test_tree_classifiers(transform, classes, scored, positive):
    trees = grow("class", scored, votes=1, positive=positive) | {"post_transform": transform}
    labels = {"classlabels_strings": list("kjihgfedcba"[:classes])}
    for base in (None, [0.125], values(classes)):
        check(ml("TreeEnsembleClassifier", rows(), outputs=2, base_values=base, **trees, **labels), 1e-6)


def test_probit_is_left_to_the_core():
    check(regressor(floats(3, 1), weights=(0.2, 0.7), post_transform="PROBIT"), library="onnx_light")


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(19,), (0, 19), (900, 19)])
@pytest.mark.parametrize(("columns", "transform"), list(zip((1, 1, 2, 35), TRANSFORMS, strict=True)))
def test_linear_models(dtype, shape, columns, transform):
    x = (floats(*shape) * 2).astype(dtype)
    model = {"coefficients": values(19 * columns), "intercepts": values(columns), "post_transform": transform}
    check(ml("LinearRegressor", x, targets=columns, **model), 2e-5)
    labels = [f"class {i}" for i in range(max(columns, 2))]
    check(ml("LinearClassifier", x, outputs=2, classlabels_strings=labels, **model), 2e-5)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[1, 2], [30, 0, 41], [9, 8, 7, 6, 5]])
def test_support_vector_machines(kernel, counts):
    x, classes, total = floats(70, 5), len(counts), sum(counts)
    x[3, 2] = np.nan
    pairs = classes * (classes - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, classes],
        "support_vectors": values(5 * total),
    }
    shared["kernel_params"] = list(map(float, shared["kernel_params"]))
    check(ml("SVMRegressor", x, n_supports=total, coefficients=values(total), rho=[0.5], **shared), 1e-6)
    shared |= {
        "coefficients": values((classes - 1) * total),
        "rho": values(pairs),
        "vectors_per_class": counts,
    }
    for platt in ({}, {"prob_a": values(pairs, 1), "prob_b": values(pairs, 2)}):
        check(
            ml("SVMClassifier", x, outputs=2, classlabels_strings=list("abcde"[:classes]), **shared, **platt),
            1e-6,
        )


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(7,), (0, 7), (6000, 7)])
def test_features(dtype, shape):
    x = np.rint(floats(*shape) * 2).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[: len(EDGES)] = EDGES[::-1]
    for offsets, scales in ((7, 7), (1, 7), (1, 1)):
        check(ml("Scaler", x, offset=values(offsets), scale=values(scales, 1)))
    for norm in ("MAX", "L1", "L2"):
        check(ml("Normalizer", x, norm=norm), 2e-7)
    check(ml("Binarizer", x, threshold=0.1))
    check(ml("ArrayFeatureExtractor", x, np.int64([[6, 0], [6, 3]])))
    check(ml("OneHotEncoder", x, cats_int64s=[2, -1, 0, 2]))
    for count in (1, 7):
        if x.dtype.kind == "f":
            for replaced in (np.nan, 0.0):
                check(ml("Imputer", x, imputed_value_floats=values(count), replaced_value_float=replaced))
        elif dtype == np.int64:
            check(ml("Imputer", x, imputed_value_int64s=list(range(5, 5 + count)), replaced_value_int64=-1))


@pytest.mark.parametrize("version", [2, 4])
@pytest.mark.parametrize("results", [{"values_int64s": [5, 6, 7, 8]}, {"values_floats": values(4)}])
def test_label_encoder(version, results):
    check(ml("LabelEncoder", np.arange(-2, 4), version=version, keys_int64s=[3, -1, 3, 0], **results))
    keys = {"keys_floats": [np.nan, 0.1, -0.0, 0.1], "default_int64": 9, "default_float": 2.5}
    check(ml("LabelEncoder", np.float32(EDGES), version=version, **keys, **results))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (ml("Scaler", floats(2, 3), offset=values(4), scale=values(4)), "4 features"),
        (ml("ArrayFeatureExtractor", floats(2, 3), np.int64([3])), "index 3"),
        (ml("ArrayFeatureExtractor", floats(2, 3), np.int64([-1])), "index -1"),
        (ml("OneHotEncoder", np.int64([1, 4]), cats_int64s=[1], zeros=0), "unknown category 4"),
        (ml("LinearRegressor", floats(2, 3), coefficients=values(4)), "expected 4 features"),
        (regressor(floats(2, 3), nodes_featureids=[3, 0, 0]), "at least 4 features"),
        (regressor(floats(2, 3, 1)), "samples, features"),
    ],
)
def test_inputs_that_do_not_fit(node, message):
    with pytest.raises(onnx_light.OnnxLightError, match=f"{CPU}.*{message}"):
        node.run()


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize(
    ("axis", "zeros", "joined"), [(-1, 1, True), (2, 1, True), (1, 1, False), (-1, 0, False)]
)
def test_one_hot_encoders_of_strings_are_joined(count, axis, zeros, joined):
    g = Graph()
    columns = [(list("abcax"), list("abca")), (list("xcbbb"), list("cbyz"))]
    encoded = [
        g(
            "OneHotEncoder",
            g.input(np.array([w for w in words if zeros or w in known][:count], object)[:4, None]),
            domain="ai.onnx.ml",
            cats_strings=known,
            zeros=zeros,
        )
        for words, known in columns
    ]
    model = g.model(g("Concat", *encoded, axis=axis))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    session = onnx_light.InferenceSession(model)
    assert ([step.op_type for step in session.explain()] == ["OneHotColumns"]) == joined
    wanted = onnx_light.InferenceSession(model, optimize=False).run(None, g.feeds)[0]
    assert wanted.any() == bool(count)
    np.testing.assert_array_equal(session.run(None, g.feeds)[0], wanted, strict=True)
