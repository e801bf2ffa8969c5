"""Which way a tree goes at its threshold and on NaN."""

import itertools

import numpy as np
import pytest
from formulas import INF, NAN, F
from model_builder import f32

RULES = {
    "LEQ": np.less_equal,
    "LT": np.less,
    "GTE": np.greater_equal,
    "GT": np.greater,
    "EQ": np.equal,
    "NEQ": np.not_equal,
}


@pytest.mark.parametrize(("rule", "missing"), list(itertools.product(RULES, (0, 1))))
def test_tree_splits_at_the_threshold_and_on_nan(check, rule, missing):
    threshold = F(0.3)
    x = f32(threshold, np.nextafter(threshold, F(1)), np.nextafter(threshold, F(0)), INF, -INF, NAN)[:, None]
    body = f"""y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0],
        nodes_nodeids = [0, 1, 2],
        nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_{rule}", "LEAF", "LEAF"],
        nodes_values = [0.3, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
        nodes_missing_value_tracks_true = [{missing}, 0, 0],
        target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
        target_weights = [1.0, 2.0]> (x)"""
    check(body, {"x": x}, y=np.where(np.where(np.isnan(x), missing, RULES[rule](x, threshold)), F(1), F(2)))
