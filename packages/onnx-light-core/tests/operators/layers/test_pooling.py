"""The windows of poolings, and the accuracy of their averages."""

import numpy as np
from formulas import NAN, windows
from model_builder import i64, normal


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
