"""Many rows take another method than a few do, and must reach the same leaves and sums."""

import numpy as np
import pytest
from graph_builder import CPU
from onnx import helper, numpy_helper

import onnx_light

FEATURES = 3
AT_MOST, BELOW, MEMBER = 0, 1, 6
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def boosted(random, thresholds, modes, *, trees=90, depth=6, targets=1, aggregate=1):
    """Returns a TreeEnsemble of ragged trees, which vote for the targets in turn."""
    branches, leaves, members, roots = [], [], [], []

    def grow(level, target):
        if level == depth or (level > 0 and random.random() < 0.15):
            leaves.append((target, random.normal() * (random.random() < 0.9)))
            return len(leaves) - 1, 1
        children = *grow(level + 1, target), *grow(level + 1, target)
        mode = random.choice(modes)
        if mode == MEMBER:
            members.extend([*random.choice(thresholds[np.isfinite(thresholds)], 2), np.nan])
        branches.append(
            (mode, random.integers(FEATURES), random.choice(thresholds), random.integers(2), *children)
        )
        return len(branches) - 1, 0

    for tree in range(trees):
        roots.append(grow(0, tree % targets)[0])
    modes, features, splits, *others = zip(*branches, strict=True)
    names = [
        "missing_value_tracks_true",
        "truenodeids",
        "trueleafs",
        "falsenodeids",
        "falseleafs",
        "featureids",
    ]
    lists = {
        f"nodes_{name}": list(map(int, values))
        for name, values in zip(names, [*others, features], strict=True)
    }
    reals = {
        "nodes_splits": splits,
        "leaf_weights": [weight for _, weight in leaves],
        "membership_values": members,
    }
    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=targets,
        aggregate_function=aggregate,
        tree_roots=roots,
        nodes_modes=numpy_helper.from_array(np.uint8(modes)),
        leaf_targetids=[target for target, _ in leaves],
        **lists,
        **{name: numpy_helper.from_array(np.array(x, thresholds.dtype)) for name, x in reals.items() if x},
    )
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(thresholds.dtype), ["N", FEATURES])
    graph = helper.make_graph([node], "boosted", [x], [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 5)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("distinct", "modes", "options"),
    [
        (20, [AT_MOST], {}),
        (254, [BELOW], {"aggregate": 0}),
        (2000, [AT_MOST, BELOW], {"targets": 3}),
        (300, range(MEMBER), {"targets": 2}),
        (10, [AT_MOST, MEMBER], {"depth": 4}),
        (50, [AT_MOST], {"depth": 1, "trees": 300}),
        (50, [AT_MOST], {"depth": 10, "trees": 5}),
    ],
)
def test_many_rows_give_what_single_rows_do(distinct, modes, options, dtype):
    random = np.random.default_rng(distinct)
    thresholds = np.array([*random.normal(size=distinct), *SPECIAL[1:]], dtype)
    model = boosted(random, thresholds, list(modes), **options)
    near = [thresholds, np.nextafter(thresholds, dtype(np.inf)), np.nextafter(thresholds, dtype(-np.inf))]
    x = random.choice(np.concatenate(near), (381, FEATURES))
    x[::5] = random.choice(SPECIAL, x[::5].shape)

    session = onnx_light.InferenceSession(model, threads=2)
    assert session.explain()[0].library == CPU
    (together,) = session.run(None, {"x": x})
    alone = np.concatenate([session.run(None, {"x": row[None]})[0] for row in x])
    np.testing.assert_array_equal(together, alone)
    reference = onnx_light.InferenceSession(model, libraries=["onnx_light"])
    np.testing.assert_allclose(together, reference.run(None, {"x": x})[0], atol=1e-4)
