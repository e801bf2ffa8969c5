"""The windows of poolings, and the accuracy of their averages."""

import numpy as np
import pytest
from formulas import NAN, F, windows
from model_builder import f32, i64, normal
from operator_helpers import assert_same, call


def test_explicit_padding_counts_in_a_pool(check):
    x = -np.abs(normal(1, 3, 5, 6)) - 1
    body = """p = Pad (x, pads)  largest = MaxPool <kernel_shape = [3, 2]> (p)
        mean = AveragePool <kernel_shape = [3, 2], count_include_pad = 0> (p)"""
    boxes = windows(x, (3, 2), [(2, 0), (1, 1)], 0)
    pads = {"pads": i64(0, 0, 2, 1, 0, 0, 0, 1)}
    check(body, {"x": x}, pads, largest=boxes.max((4, 5)), mean=boxes.mean((4, 5)))


def test_ceil_mode_adds_no_window_that_starts_in_the_padding(check):
    x = normal(1, 3, 8, 8)
    window = "<kernel_shape = [2, 3], strides = [3, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"
    boxes = windows(x, (2, 3), [(1, 0), (1, 2)], NAN, (3, 2))
    assert boxes.shape[2:4] == (3, 5)
    body = f"largest = MaxPool {window} (x)  mean = AveragePool {window} (x)"
    check(body, {"x": x}, opset=22, largest=np.nanmax(boxes, (4, 5)), mean=np.nanmean(boxes, (4, 5)))


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("MaxPool", {}), ("LpPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_window_larger_than_the_image_is_as_in_onnxruntime(settings, op_type, attributes, ceil_mode):
    x = normal(1, 3, 2, 7)
    for kernel, stride, pad in [(3, 3, 0), (3, 2, 0), (3, 1, 0), (5, 2, 0), (5, 4, 1), (9, 8, 0)]:
        window = {"kernel_shape": [kernel, 2], "strides": [stride, 2], "pads": [pad, 0, pad, 0]}
        sample = call(op_type, x, **window, **attributes, ceil_mode=ceil_mode)
        assert_same(sample.run(19, settings), sample.run_onnxruntime(19), message=str(window))


@pytest.mark.parametrize("window", [(5, 5), (7, 1), (301, 333)], ids=str)
def test_average_of_equal_whole_numbers_is_exact(check, window):
    levels = f32(1, 7, 251, 255).reshape(1, 4, 1, 1)
    body = f"y = AveragePool <kernel_shape = {list(window)}> (x)"
    check(body, {"x": np.tile(levels, window)}, rtol=0, atol=0, y=levels)


def test_large_window_does_not_drift(check):
    body = "y = AveragePool <kernel_shape = [260, 240]> (x)"
    check(body, {"x": np.full((1, 2, 260, 240), 0.3, F)}, rtol=2e-6, atol=0, y=np.full((1, 2, 1, 1), 0.3, F))
