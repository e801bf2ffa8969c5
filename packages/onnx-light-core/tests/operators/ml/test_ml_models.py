"""Linear models and support vector machines."""

from functools import partial

import numpy as np
import pytest
from single_node import SingleNode, floats

ml = partial(SingleNode, "ai.onnx.ml")
X = floats(20, 4)
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def values(count, seed=0):
    return floats(count, seed=seed).tolist()


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("x", [X, X[0]])
def test_linear_regressor(targets, x):
    node = partial(ml, "LinearRegressor", [x], targets=targets, coefficients=values(4 * targets))
    node().matches_onnxruntime()
    node(intercepts=values(targets)).matches_onnxruntime()


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_linear_classifier(transform, dtype):
    ml(
        "LinearClassifier",
        [(3 * X).astype(dtype)],
        outputs=2,
        coefficients=values(12),
        intercepts=values(3),
        classlabels_strings=list("abc"),
        multi_class=1,
        post_transform=transform,
    ).matches_onnxruntime()


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("scores", [1, 2])
def test_binary_linear_classifier(transform, scores):
    ml(
        "LinearClassifier",
        [X],
        outputs=2,
        coefficients=values(4 * scores),
        intercepts=values(scores),
        classlabels_ints=[8, 2],
        post_transform=transform,
    ).matches_onnxruntime()


def classifier(counts, x=X, **changes):
    classes, total = len(counts), sum(counts)
    attributes = {
        "classlabels_ints": [10 - i for i in range(classes)],
        "vectors_per_class": counts,
        "support_vectors": values(4 * total),
        "coefficients": values((classes - 1) * total, seed=1),
        "rho": values(classes * (classes - 1) // 2),
        "kernel_params": [0.3, 0.5, 3.0],
    }
    return ml("SVMClassifier", [x], outputs=2, **attributes | changes)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("counts", [[3, 2], [2, 1, 3], [2, 3, 1, 4]])
def test_svm_classifier(kernel, counts):
    classifier(counts, kernel_type=kernel).matches_onnxruntime()
    pairs = len(counts) * (len(counts) - 1) // 2
    platt = {"prob_a": values(pairs, seed=2), "prob_b": values(pairs, seed=3)}
    classifier(counts, kernel_type=kernel, **platt).matches_onnxruntime()


def test_svm_classifier_transform_and_string_labels():
    labels = {"classlabels_ints": None, "classlabels_strings": ["a", "b"]}
    classifier([3, 2], X.astype(np.float64), post_transform="LOGISTIC", **labels).matches_onnxruntime()


def test_svm_classifier_without_support_vectors():
    changes = {"vectors_per_class": None, "support_vectors": None, "coefficients": values(12), "rho": [0.5]}
    classifier([1, 1, 1], **changes).matches_onnxruntime()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, one_class):
    node = partial(ml, "SVMRegressor", [X], rho=[0.25], kernel_params=[0.3, 0.5, 2.0], one_class=one_class)
    node(
        kernel_type=kernel, n_supports=5, support_vectors=values(20), coefficients=values(5)
    ).matches_onnxruntime()
    node(coefficients=values(4)).matches_onnxruntime()


def test_rbf_far_from_the_origin():
    x = X + 1000
    ml(
        "SVMRegressor",
        [x],
        kernel_type="RBF",
        kernel_params=[0.3, 0.0, 0.0],
        n_supports=3,
        support_vectors=x[:3].ravel().tolist(),
        coefficients=values(3),
        rho=[0.0],
    ).matches_onnxruntime()


def test_malformed_models():
    ml("LinearRegressor", [X], coefficients=values(5)).fails("expected 5 features, got 4")
    ml("LinearRegressor", [X], coefficients=values(7), targets=2).fails("2 rows")
    ml("LinearClassifier", [X], outputs=2, coefficients=values(4)).fails("class labels")
    classifier([2, 2], rho=[1.0, 2.0]).fails("rho must have 1")
    classifier([2, 2], kernel_type="CUBIC").fails("kernel_type")
    classifier([2, 2], prob_a=[1.0]).fails("prob_b")
