"""Attention, spelled out as exporters write it."""

import numpy as np
import pytest
from formulas import INF, F, softmax
from model_builder import normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_attention_zeroes_a_fully_masked_row(check):
    q, k, v = (normal(2, 3, 5, 8, seed=seed) for seed in range(3))
    mask = np.where(normal(1, 3, 5, 5) > 1, -INF, 0).astype(F)
    mask[0, 1, 3] = -INF
    body = """t = Transpose <perm = [0, 1, 3, 2]> (k)  s = MatMul (q, t)  c = Mul (s, scale)
        m = Add (c, mask)
        p = Softmax (m)  bad = IsNaN (p)  safe = Where (bad, zero, p)  y = MatMul (safe, v)"""
    y = np.nan_to_num(softmax(q @ k.swapaxes(2, 3) * 0.7 + mask)) @ v
    check(body, {"q": q, "k": k, "v": v, "mask": mask}, {"scale": F(0.7), "zero": F(0)}, y=y)
