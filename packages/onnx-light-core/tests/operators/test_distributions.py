"""What the random operators draw."""

import math

import numpy as np
import pytest
from model_builder import f32, normal
from operator_helpers import assert_same, call


@pytest.mark.parametrize(
    ("sample", "mean", "deviation"),
    [
        (call("RandomNormal", shape=[20_000], mean=3.0, scale=2.0, seed=1.0), 3, 2),
        (call("RandomNormalLike", normal(20_000), mean=-1.0, seed=1.0), -1, 1),
        (call("RandomUniform", shape=[20_000], low=1.0, high=4.0, seed=1.0), 2.5, math.sqrt(0.75)),
        (call("RandomUniformLike", normal(20_000), seed=1.0), 0.5, math.sqrt(1 / 12)),
        (call("Bernoulli", np.full(20_000, 0.2, np.float32), seed=1.0), 0.2, 0.4),
        (call("Multinomial", f32([0, -np.inf, math.log(4)]), sample_size=20_000, seed=1.0), 1.6, 0.8),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_random_operators_follow_their_distribution(sample, mean, deviation):
    (y,) = sample.run()
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert_same(sample.run(), [y], 0, 0)


def test_dropout_mask_has_the_input_dtype_before_opset_10():
    x = normal(3)
    assert_same(call("Dropout", x, outputs=2).run(9), [x, np.ones(3, np.float32)])
    assert_same(call("Dropout", x, outputs=2).run(10), [x, np.ones(3, bool)])
