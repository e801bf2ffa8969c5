from itertools import combinations, product

import numpy as np
import pytest
from reduction_cases import EMPTY, FOLDS, POSITIONS, Reduction, values

from onnx_light import OnnxLightError

LIBRARY = "onnx_light_cpu"
# Around the widths of vectors, unrolled loops, blocks and tiles, and large enough for threads to share a sum.
SHAPES = [(3, 1), (5, 7), (17, 33), (67, 65), (1031, 3), (259, 1027), (2, 4099), (70001, 2), (1, 70001)]


@pytest.mark.parametrize("op_type", FOLDS)
def test_inner_outer_middle_and_several_axes(op_type):
    # Each of a product's roundings counts in full.
    rtol = 1e-4 if op_type == "ReduceProd" else 2e-6
    for threads in (1, 3):
        reduction = Reduction(LIBRARY, op_type, threads=threads, keepdims=int(threads == 1))
        for shape in SHAPES:
            x = values(op_type, shape)
            for axes in ([0], [1], []):
                reduction.check(x, axes, rtol)
    x = values(op_type, (3, 29, 1, 21, 37))
    for count in range(1, 5):
        for axes in combinations((0, 1, 2, -2, -1), count):
            reduction.check(x, axes, rtol)
    Reduction(LIBRARY, op_type, opset=11, axes=[0, -1]).check(x, rtol=rtol)
    Reduction(LIBRARY, op_type, noop_with_empty_axes=1).check(x)
    reduction.check(np.array(2.5, np.float32))


@pytest.mark.parametrize("op_type", [*FOLDS, *POSITIONS])
def test_special_values_in_every_lane(op_type):
    specials = np.array([np.nan, np.inf, -np.inf, 0], np.float32)
    for axis in (0, 1):
        attributes = {"axis": axis, "select_last_index": axis} if op_type in POSITIONS else {}
        reduction = Reduction(LIBRARY, op_type, **attributes)
        for first, second in product(specials, repeat=2):
            x = np.abs(values(op_type, (83, 83)))
            x[range(83), range(83)], x[range(82), range(81, -1, -1)] = first, second
            reduction.check(x, [axis])
            reduction.check(np.full((9, 9), first), [axis])


@pytest.mark.parametrize("op_type", POSITIONS)
def test_ties_across_lanes_blocks_and_threads(op_type):
    for axis, last in product((0, 1, -2), (0, 1)):
        reduction = Reduction(LIBRARY, op_type, axis=axis, select_last_index=last, keepdims=last)
        for shape in [*SHAPES, (3, 301, 19)]:
            x = values(op_type, shape)
            reduction.check(x, rtol=0)
            reduction.check(np.random.default_rng(0).standard_normal(shape, np.float32), rtol=0)
            x[x == 3] = np.nan
            reduction.check(x, rtol=0)


def test_a_position_beyond_the_integers_of_float():
    x = np.zeros(2**24 + 9, np.float32)
    x[2**24 + 1] = 1
    assert Reduction(LIBRARY, "ArgMax")(x).tolist() == [2**24 + 1]


@pytest.mark.parametrize(
    ("op_type", "pattern"),
    [
        ("ReduceSum", [2.0**127, -(2.0**127)]),
        ("ReduceMean", [3e38, 2e38]),
        ("ReduceL2", [1e30, 2e30]),
        ("ReduceL2", [1e-30, 2e-30]),
        ("ReduceLogSum", [3e38, 2e38]),
        ("ReduceLogSumExp", [-3e38, 1e4]),
        ("ReduceLogSumExp", [-1e4, -np.inf]),
        ("ReduceProd", [2.0**100, 2.0**-100]),
        ("ReduceProd", [1.1e-21, 1.1e-21, 1e21, 0.83e21]),
    ],
)
def test_parts_may_leave_the_range_of_float(op_type, pattern):
    x = np.tile(np.array(pattern, np.float32), (5, 200))
    Reduction(LIBRARY, op_type).check(x, [1])
    Reduction(LIBRARY, op_type).check(x.T.copy(), [0])


def test_a_product_may_leave_the_range_of_double_between_threads():
    x = np.repeat(np.array([2.0**100, -3, 2.0**-100], np.float32), [50000, 1, 50000])
    assert Reduction(LIBRARY, "ReduceProd")(x).tolist() == [-3]


def test_sums_of_a_hundred_million_values_stay_accurate():
    x = np.full(10**8, 0.1, np.float32)
    total, tenth = Reduction(LIBRARY, "ReduceSum"), float(x[0])
    np.testing.assert_allclose(total(x), tenth * 10**8, 2e-6)
    np.testing.assert_allclose(total(x.reshape(-1, 32), [0]), tenth * 10**8 / 32, 2e-6)
    np.testing.assert_allclose(Reduction(LIBRARY, "ReduceL2")(x), tenth * 10**4, 2e-6)


@pytest.mark.parametrize("op_type", FOLDS)
def test_empty_sets(op_type):
    reduction, x = Reduction(LIBRARY, op_type), np.zeros((2, 0, 3), np.float32)
    for axes, shape in (([1], (2, 1, 3)), ([1, 2], (2, 1, 1)), ([], (1, 1, 1)), ([2], (2, 0, 1))):
        assert reduction(x, axes).tobytes() == np.full(shape, EMPTY[op_type], np.float32).tobytes()
        assert reduction(x, axes).shape == shape


def test_bad_axes_are_errors():
    x = np.zeros((2, 0), np.float32)
    with pytest.raises(OnnxLightError, match="axis -3 is out of range for rank 2"):
        Reduction(LIBRARY, "ReduceMax")(x, [-3])
    with pytest.raises(OnnxLightError, match=r"axis 1 of shape \[2, 0\] is empty"):
        Reduction(LIBRARY, "ArgMin", axis=1)(x)
