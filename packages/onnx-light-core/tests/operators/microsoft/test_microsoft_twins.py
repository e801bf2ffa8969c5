"""The twins of standard operators, and the small operators that converters write."""

from functools import partial

import numpy as np
import pytest
from single_node import Constant, SingleNode, floats, integers

microsoft = partial(SingleNode, "com.microsoft")
X = floats(2, 3, 5, 6)


@pytest.mark.parametrize("axis", [0, 2, 4, -1, -5])
def test_expand_dims(axis):
    microsoft("ExpandDims", [X, Constant(np.array(axis, np.int32))]).matches_onnxruntime()
    (y,) = microsoft("ExpandDims", [X, np.int32(axis)]).run()
    np.testing.assert_array_equal(y, np.expand_dims(X, axis), strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_gather_nd(dtype):
    microsoft("GatherND", [X, np.array([[[0, 2]], [[1, -1]]], dtype)]).matches_onnxruntime()


@pytest.mark.parametrize("mode", [None, "bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0)])
def test_grid_sample(mode, padding, corners):
    grid = floats(2, 4, 3, 2) * (0.3 if mode == "bicubic" else 1)
    microsoft(
        "GridSample", [X, grid], mode=mode, padding_mode=padding, align_corners=corners
    ).matches_onnxruntime()


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("shape", [(8,), (1, 8)])
def test_pad(mode, shape):
    pads = Constant(np.int64([0, 1, 2, 0, 0, 0, 1, 3]).reshape(shape))
    microsoft("Pad", [X, pads, np.float32([1.5])], mode=mode).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("values", [(2, 7), (9, -3, -4), ([1], [8], [3])])
def test_range(dtype, values):
    microsoft("Range", [np.array(value, dtype) for value in values]).matches_onnxruntime()


@pytest.mark.parametrize("upper", [None, 0])
def test_trilu(upper):
    microsoft("Trilu", [X], upper=upper).matches_onnxruntime()
    microsoft("Trilu", [X, np.int64(-1)], upper=upper).matches_onnxruntime()


def test_unique_keeps_the_order_of_first_appearance():
    microsoft("Unique", [np.float32([2, 1, 1, 3, 4, 3])], outputs=3).matches_onnxruntime()


def test_transpose_matmul():
    microsoft(
        "TransposeMatMul", [floats(2, 4, 3), floats(5, 4)], transA=1, transB=1, alpha=0.5
    ).matches_onnxruntime()


def test_matmul_integer16():
    a, b = (integers(np.int16, *shape, low=-9000, high=9000) for shape in ((3, 7), (7, 4)))
    microsoft("MatMulInteger16", [a, b]).matches_onnxruntime()


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(("image", "window"), [((7, 6), (3, 2)), ((9,), (3,))])
def test_qlinear_conv(channels_last, image, window):
    x = integers(np.uint8, *((2, *image, 4) if channels_last else (2, 4, *image)))
    w, bias = integers(np.uint8, 6, 2, *window), integers(np.int32, 6, low=-999, high=999)
    constants = [
        np.float32(0.02),
        np.uint8(120),
        w,
        np.float32(0.01),
        np.uint8(130),
        np.float32(0.11),
        np.uint8(99),
        bias,
    ]
    inputs = [x, *(Constant(np.asarray(value)) for value in constants)]
    pads = [1] * 2 * len(image)
    microsoft("QLinearConv", inputs, channels_last=channels_last, group=2, pads=pads).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("attributes", [{}, {"strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}])
def test_nhwc_max_pool(dtype, attributes):
    microsoft(
        "NhwcMaxPool", [integers(dtype, 2, 7, 6, 5)], kernel_shape=[3, 2], **attributes
    ).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("stored", [Constant, np.asarray])
def test_cdist(dtype, metric, stored):
    a, b = floats(69, 11, dtype=dtype), floats(37, 11, dtype=dtype)
    microsoft("CDist", [a, stored(b)], metric=metric).matches_onnxruntime()


def test_cdist_is_exact_for_near_points_far_from_the_origin():
    a = np.float32([[10_000, 20_000, 30_000]])
    b = a + np.float32([[0, 0, 0], [3, 0, 4]])
    microsoft("CDist", [a, Constant(b)], metric="euclidean").gives(np.float32([[0, 5]]), rtol=0, atol=0)
    microsoft("CDist", [a, b[:, :2]]).fails("B must have shape")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inverse(dtype):
    microsoft("Inverse", [floats(2, 3, 4, 4, dtype=dtype) + 4 * np.eye(4, dtype=dtype)]).matches_onnxruntime()
    microsoft("Inverse", [np.ones((2, 2), dtype)]).fails("singular")


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(4, 7), (1, 3), (1, 1)])
def test_crop_and_resize(mode, size):
    boxes = np.float32([[0, 0, 1, 1], [0.13, 0.21, 0.77, 0.9], [0.9, 0.8, 0.1, 0.2], [-0.3, 0.4, 0.6, 1.4]])
    inputs = [X, boxes, np.int32([1, 0, 1, 0]), Constant(np.int32(size))]
    microsoft("CropAndResize", inputs, mode=mode, extrapolation_value=7.0).matches_onnxruntime()
    microsoft("CropAndResize", [X, boxes, np.int32([0, 0, 0, 2]), np.int32(size)]).fails("batch_indices")
