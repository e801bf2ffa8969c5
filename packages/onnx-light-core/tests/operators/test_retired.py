"""The experimental operators that ONNX removed, which onnxruntime still runs."""

from functools import partial

import numpy as np
import pytest
from single_node import Constant, SingleNode, floats

retired = partial(SingleNode, "", version=9)
IMAGE = floats(2, 3, 6, 7) * 4


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Affine", {"alpha": 0.3, "beta": -2.0}),
        ("Affine", {}),
        ("Scale", {"scale": 2.5}),
        ("ScaledTanh", {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", {"alpha": 1.7, "beta": 30.0}),
        ("ImageScaler", {"scale": 1 / 255, "bias": [-0.5, 0.25, 1.0]}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [0, 0, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [4, 2]}),
    ],
)
def test_matches_onnxruntime(op_type, attributes):
    node = retired(op_type, [IMAGE], **attributes)
    node.matches_onnxruntime()
    half = retired(op_type, [IMAGE.astype(np.float16)], **attributes)
    half.gives(node.peer()[0].astype(np.float16), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axes", [None, [3, 1]])
def test_dynamic_slice(dtype, axes):
    bounds = [Constant(np.array(values, dtype)) for values in ([1, -2], [1000, 3], axes) if values]
    retired("DynamicSlice", [IMAGE, *bounds]).matches_onnxruntime()


def test_malformed_nodes_are_refused_at_load():
    retired("ScaledTanh", [IMAGE], alpha=1.0).is_refused("lacks the attribute 'beta'")
    retired("ImageScaler", [IMAGE], bias=[1.0, 2.0]).is_refused("a bias for each of the 3 channels")
    retired("ImageScaler", [IMAGE], bias=1.0).is_refused("'bias' must be FLOATS")
    retired("Crop", [IMAGE], border=[1, 1]).is_refused("four borders")
    retired("Crop", [IMAGE], border=[1, 1, 0, 0], scale=[6, 2]).is_refused(r"at least \[7, 3\]")
    retired("Scale", [IMAGE], outputs=2).is_refused("at most 1 outputs")
    retired("Scale", [IMAGE], factor=2.0).is_refused("unknown attribute 'factor'")
