"""Resize and NonMaxSuppression."""

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph

import onnx_light

TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [{"nearest_mode": name} for name in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", [*MODES, {"mode": "linear"}])
def test_resize(transform, mode):
    g, mode = Graph(), mode | {"coordinate_transformation_mode": transform}
    x = g.input((2, 10, 15, 21))
    g.feeds[x].flat[::487] = SPECIAL
    scales = [(1, 1, 2, 2), (1, 0.7, 0.6, 1), (1.5, 0.3, 1, 3.3), (1, 1.05, 1, 0.5)]
    outputs = [g("Resize", x, None, np.float32(factors), **mode) for factors in scales]
    outputs += [g("Resize", x, None, None, sizes, **mode) for sizes in ([2, 1, 40, 1], [2, 0, 3, 3])]
    outputs += [g("Resize", x, None, None, [50, 4], axes=[-1, 1], **mode)]
    g.feeds[x][np.abs(g.feeds[x]) == np.float32(3e38)] = 0  # they would widen the tolerance
    g.check(*outputs, steps=["Resize"] * 7, tolerance=3e-7 * ("mode" in mode))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op_type", "opset", "scale"), [("Upsample", 9, 1.5), ("Resize", 10, 0.6)])
def test_older_opsets(mode, op_type, opset, scale):
    g = Graph(opset)
    y = g(op_type, g.input((1, 3, 15, 9)), np.float32([1, 1, scale, 2.5]), mode=mode)
    g.check(y, steps=[op_type], tolerance=3e-7)


@pytest.mark.parametrize("attributes", [{"mode": "cubic"}, {"mode": "linear", "antialias": 1}])
def test_other_kinds_are_left_to_the_core(attributes):
    g = Graph()
    y = g("Resize", g.input((1, 1, 8, 8)), None, np.float32([1, 1, 0.5, 0.5]), **attributes)
    assert [step.library for step in g.session(y).explain()] == ["onnx_light"]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("form", ["upsample", "empty scales", "fed sizes", "axes"])
def test_resize_between_convolutions_stays_channels_last(mode, form):
    g = Graph({"upsample": 9, "empty scales": 11}.get(form, 21))
    x = g("Conv", g.input((1, 3, 6, 7)), g.normal(5, 3, 1, 1))
    if form == "upsample":
        x = g("Upsample", x, np.float32([1, 1, 2, 3]), mode=mode)
    elif form == "empty scales":
        x = g("Resize", x, np.float32([]), np.float32([]), [1, 5, 9, 4], mode=mode)
    elif form == "fed sizes":
        x = g("Resize", x, None, None, g.input(np.int64([1, 5, 9, 4])), mode=mode)
    else:
        x = g("Resize", x, None, np.float32([3, 0.5]), axes=[-1, 2], mode=mode)
    steps = g.check(g("Conv", x, g.normal(4, 5, 1, 1)))
    assert steps == ["Transpose", "ChannelsLastConv", steps[2], "ChannelsLastConv", "Transpose"]


@pytest.mark.parametrize(
    ("scales", "message"), [([1, 0], "scales must lie"), ([1, np.nan], "scales must lie"), ([2], "2 entries")]
)
def test_bad_scales(scales, message):
    g = Graph()
    y = g("Resize", g.input((2, 3)), None, g.input(np.float32(scales), [None]))
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        g.session(y).run(None, g.feeds)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("count", [0, 1, 37, 1500])
@pytest.mark.parametrize(
    "limits", [(), ([-1],), ([3], 0.0), ([2**62], 0.25), ([40], 0.5, 0.5), ([99], 1.0, -np.inf)]
)
def test_non_max_suppression(centred, count, limits):
    g = Graph()
    # Whole numbers, so that scores tie and overlaps meet the threshold exactly.
    boxes, scores = np.rint(g.normal(2, count, 4, scale=3)), np.rint(g.normal(2, 3, count, scale=2))
    boxes.flat[: 7 * len(SPECIAL) : 7] = scores.flat[: len(SPECIAL)] = SPECIAL
    y = g("NonMaxSuppression", g.input(boxes), g.input(scores), *limits, center_point_box=centred)
    g.check(y, steps=["NonMaxSuppression"], tolerance=0)


@pytest.mark.parametrize(("count", "overlap", "message"), [(4, 0.5, "do not fit"), (5, 1.5, "iou_threshold")])
def test_bad_boxes(count, overlap, message):
    g = Graph()
    y = g("NonMaxSuppression", g.input((1, count, 4)), g.input((1, 1, 5)), [2], overlap)
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        g.session(y).run(None, g.feeds)


def test_linear_resize_copies_the_pixels_beyond_the_edges_exactly():
    g = Graph()
    x = g.normal(200, 4)
    (y,) = g.session(g("Resize", g.input(x), None, None, [200, 28], mode="linear")).run(None, g.feeds)
    np.testing.assert_array_equal(y[:, [0, 1, 2, -3, -2, -1]], x[:, [0, 0, 0, -1, -1, -1]])
