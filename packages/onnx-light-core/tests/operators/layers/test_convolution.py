"""The windows of convolutions, and what may be folded into them."""

import numpy as np
import pytest
from formulas import INF, convolved, windows
from model_builder import i64, normal


@pytest.mark.parametrize("shape", [(6,), (6, 1), (6, 6), (6, 1, 1), (1, 6, 6, 6), (2, 1, 1, 1, 1)], ids=str)
def test_constant_after_conv_is_not_always_a_bias(check, shape):
    x, w, c = normal(1, 4, 6, 6), normal(6, 2, 3, 3), normal(*shape)
    body = "t = Conv <group = 2, pads = [1, 1, 1, 1]> (x, w)  y = Add (t, c)"
    check(body, {"x": x}, {"w": w, "c": c}, y=convolved(windows(x, (3, 3), [(1, 1)] * 2, 0), w, 2) + c)


def test_grouped_conv_transpose(check):
    x, w, b = normal(2, 4, 3, 2), normal(4, 3, 2, 3), normal(6)
    y = np.zeros((2, 6, 6, 5)) + b[:, None, None]
    for c, i, j in np.ndindex(4, 3, 2):
        y[:, c // 2 * 3 : c // 2 * 3 + 3, 2 * i : 2 * i + 2, 2 * j : 2 * j + 3] += (
            x[:, c, i, j, None, None, None] * w[c]
        )
    check("y = ConvTranspose <group = 2, strides = [2, 2]> (x, w, b)", {"x": x}, {"w": w, "b": b}, y=y)


@pytest.mark.parametrize(
    ("mode", "pads"), [("SAME_UPPER", [(1, 2), (3, 3)]), ("SAME_LOWER", [(2, 1), (3, 3)])]
)
def test_same_padding_follows_the_dilated_kernel(check, mode, pads):
    x, w = normal(1, 2, 6, 7), normal(3, 2, 2, 3)
    window = f'<kernel_shape = [2, 3], dilations = [3, 3], strides = [1, 2], auto_pad = "{mode}">'
    y = convolved(windows(x, (2, 3), pads, 0, (1, 2), (3, 3)), w)
    largest = windows(x, (2, 3), pads, -INF, (1, 2), (3, 3)).max((4, 5))
    check(
        f"y = Conv {window} (x, w)  largest = MaxPool {window} (x)", {"x": x}, {"w": w}, y=y, largest=largest
    )


def test_empty_auto_pad_means_explicit_padding(check):
    x, w = normal(1, 2, 5, 4), normal(3, 2, 3, 3)
    y = convolved(windows(x, (3, 3), [(2, 0), (1, 1)], 0), w)
    body = 'y = Conv <auto_pad = "", pads = [2, 1, 0, 1]> (x, w)  sizes = Shape (y)'
    check(body, {"x": x}, {"w": w}, y=y, sizes=i64(*y.shape))
