"""Where Resize places its samples."""

import numpy as np
import pytest
from model_builder import i64, normal


@pytest.mark.parametrize("shape", [(1, 2, 9, 3), (1, 2, 1, 11), (1, 5, 7, 6)], ids=str)
@pytest.mark.parametrize("rule", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_linear_resize(check, rule, shape):
    x = y = normal(1, 2, 4, 6)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        i = np.arange(new)
        centred = (i + 0.5) * old / new - 0.5
        sources = {
            "half_pixel": centred,
            "pytorch_half_pixel": centred * (new > 1),
            "align_corners": i * (old - 1) / max(new - 1, 1),
            "asymmetric": i * old / new,
        }[rule]
        y = np.apply_along_axis(lambda row, at=sources: np.interp(at, np.arange(len(row)), row), axis, y)
    body = f'y = Resize <mode = "linear", coordinate_transformation_mode = "{rule}"> (x, , , size)'
    check(body, {"x": x}, {"size": i64(*shape)}, y=y)
