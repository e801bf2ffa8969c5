"""Operators that rearrange a tensor, at empty axes and extreme bounds."""

import numpy as np
import pytest
from model_builder import i64, normal
from operator_helpers import assert_same, call

import onnx_light


@pytest.mark.parametrize(
    ("start", "end", "step", "chosen"),
    [
        (-1, -(2**63), -1, [4, 3, 2, 1, 0]),
        (2**63 - 1, -50, -2, [4, 2, 0]),
        (3, 0, -1, [3, 2, 1]),
        (3, -1, -1, []),
        (-50, -50, -1, [0]),
        (4, -50, -(2**63), [4]),
    ],
)
def test_backward_slices(check, start, end, step, chosen):
    x, bounds = normal(3, 5), {"a": i64(start), "b": i64(end), "axes": i64(1), "step": i64(step)}
    check("y = Slice (x, a, b, axes, step)", {"x": x}, bounds, y=x[:, chosen])


@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(2, 3), (0, 0)], 0),
        ([(0, 5), (2, 3), (1, 3)], 0),
        ([(4, 0), (2, 3)], -1),
        ([(0, 3), (0, 4)], 0),
        ([(0, 3), (0, 4)], 1),
        ([(0, 3), (2, 0)], 1),
    ],
    ids=str,
)
def test_concat_skips_operands_that_add_nothing(settings, shapes, axis):
    sample = call("Concat", *(normal(*shape) for shape in shapes), axis=axis)
    kept = [x for x in sample.inputs if x.shape[axis]] or sample.inputs[:1]
    assert_same(sample.run(settings=settings), [np.concatenate(kept, axis)])


def test_concat_refuses_an_empty_operand_that_would_leave_a_gap(settings):
    with pytest.raises(onnx_light.OnnxLightError, match="Concat"):
        call("Concat", normal(2, 3), normal(5, 0), axis=0).run(settings=settings)


def test_minus_one_beside_an_empty_axis_is_what_it_would_be_in_a_full_batch(check):
    check("y = Reshape (x, target)", {"x": normal(0, 6)}, {"target": i64(0, -1, 2)}, y=normal(0, 3, 2))


def test_squeeze_with_an_empty_list_drops_every_axis_of_one(check):
    x = normal(1, 3, 1)
    check("y = Squeeze (x, axes)", {"x": x}, {"axes": i64()}, y=x.ravel())
