"""The edge cases on which `check` tries a kernel. A record names its family as `cases`.

They keep to what ONNX defines.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.dtypes import Array, DType

Call = tuple[Sequence[Any], dict[str, Any]]  # inputs and attributes; "outputs" is the number of outputs

# Around the usual vector widths and unrollings; the last is large enough to be split among threads.
SHAPES = [(), (0,), *((n,) for n in (1, 3, 7, 8, 9, 15, 16, 17, 31, 33, 65, 129, 1031))]
SHAPES += [(2, 0, 3), (3, 5, 7), (259, 263)]
BROADCASTS = [((5, 19), (19,)), ((5, 19), (5, 1)), ((37,), ()), ((2, 3, 5, 7), (3, 1, 1)), ((0, 3), (1, 3))]
_BOTH_WAYS = [((5, 1), (1, 19)), ((), (37,)), ((19,), (5, 19)), ((2, 1, 9), (3, 1)), ((1, 1), (3,))]
_REDUCED = [(17,), (3, 1031), (33, 5), (3, 5, 7), (2, 1, 19, 3), (131, 521)]


@dataclass(frozen=True, eq=False, repr=False)
class Maker:
    """Makes the tensors for one opset and element type."""

    opset: int
    dtype: DType
    rng: np.random.Generator
    only_positive: bool = False

    @property
    def floating(self) -> bool:
        return "FLOAT" in self.dtype.name or self.dtype == DType.DOUBLE

    def __call__(self, *shape: int, positive: bool = False) -> Array:
        """Returns random values that are never zero, so that they may divide."""
        if self.dtype == DType.BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        values = self.rng.uniform(0.1, 2.5, shape) if self.floating else self.rng.integers(1, 10, shape)
        if not (positive or self.only_positive or self.dtype.name.startswith("UINT")):
            values = values * self.rng.choice([-1, 1], shape)
        return np.asarray(values).astype(self.dtype.numpy)

    def extremes(self, *, infinity: bool = True, nan: bool = True) -> Array:
        """Returns the values at which kernels go wrong.

        An operator leaves out infinity where its formula gives NaN there and its limit a number, and NaN
        where the specification leaves the result open.
        """
        if self.dtype == DType.BOOL:
            return np.array([False, True])
        if not self.floating:
            # They are too large for a float to hold exactly, yet their sums do not overflow.
            half = np.iinfo(self.dtype.numpy).max // 2
            values = [half, half - 1, 1, 3]
            if self.dtype.numpy.kind == "i":
                values += [-value for value in values]
            return np.array(values, self.dtype.numpy)
        sizes = [0.0, 1e-4, 0.5, 1.0, 1.5, 2.5, 10.0, 20.0, 80.0, 100.0, 1e4]
        if infinity:
            sizes += [
                3.3e38 if self.dtype == DType.BFLOAT16 else float(np.finfo(self.dtype.numpy).max),
                np.inf,
            ]
        sizes += [-size for size in sizes]
        if nan:
            sizes.append(np.nan)
        return np.array(sizes).astype(self.dtype.numpy)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def unary(
    make: Maker, *, positive: bool = False, attributes: dict[str, Any] | None = None, **extremes: bool
) -> Iterator[Call]:
    """`attributes` are tried besides the defaults, and `extremes` are the options of `Maker.extremes`."""
    yield from (([make(*shape, positive=positive)], {}) for shape in SHAPES)
    yield [np.tile(make.extremes(**extremes), 3)], {}
    if attributes:
        yield [make(37)], attributes


def _pairs(make: Maker, *, both_ways: bool = True) -> Iterator[list[Array]]:
    for left, right in [*zip(SHAPES, SHAPES, strict=True), *BROADCASTS, *(_BOTH_WAYS if both_ways else ())]:
        yield [make(*left), make(*right)]


def _extreme_pairs(make: Maker, *, infinity: bool = True) -> list[Array]:
    values = make.extremes(infinity=infinity)
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def binary(make: Maker) -> Iterator[Call]:
    yield from ((pair, {}) for pair in _pairs(make))
    yield _extreme_pairs(make), {}


def multiplication(make: Maker) -> Iterator[Call]:
    yield from ((pair, {}) for pair in _pairs(make))
    if make.floating:  # The products of extreme integers overflow.
        yield _extreme_pairs(make), {}


def remainder(make: Maker) -> Iterator[Call]:
    attributes = {"fmod": 1} if make.floating else {}
    yield from ((pair, attributes) for pair in _pairs(make))
    yield _extreme_pairs(make, infinity=False), attributes


def power(make: Maker) -> Iterator[Call]:
    yield from ((pair, {}) for pair in _pairs(replace(make, only_positive=True)))


def shifts(make: Maker) -> Iterator[Call]:
    for direction, pair in itertools.product(("LEFT", "RIGHT"), _pairs(replace(make, only_positive=True))):
        yield [pair[0], pair[1] % 8], {"direction": direction}


def prelu(make: Maker) -> Iterator[Call]:
    yield from ((pair, {}) for pair in _pairs(make, both_ways=False))
    if make.floating:
        yield _extreme_pairs(make, infinity=False), {}


def variadic(make: Maker, *, extremes: bool = True) -> Iterator[Call]:
    for left, right in _pairs(make):
        if left.shape == right.shape or make.opset >= 8:
            yield [left, right], {}
    yield from (([make(19) for _ in range(count)], {}) for count in (1, 3))
    if extremes:
        yield _extreme_pairs(make), {}


def where(make: Maker) -> Iterator[Call]:
    for left, right in [*zip(SHAPES, SHAPES, strict=True), *BROADCASTS, *_BOTH_WAYS]:
        yield [make.rng.random(right) < 0.5, make(*left), make(*right)], {}


def clip(make: Maker) -> Iterator[Call]:
    low, high = np.array([1, 2], make.dtype.numpy)
    for x in [*(make(*shape) for shape in SHAPES), make.extremes()]:
        yield ([x, low, high], {}) if make.opset >= 11 else ([x], {"min": 1.0, "max": 2.0})
    if make.opset >= 11:
        yield from (([make(19), *bounds], {}) for bounds in ([low], [None, high], [high, low]))


def cast(make: Maker) -> Iterator[Call]:
    for to in ("FLOAT", "DOUBLE", "FLOAT16", "INT64", "INT32", "INT8", "UINT8", "BOOL"):
        for shape in (0,), (7,), (67,), (259, 263):
            yield [make(*shape, positive=to == "UINT8")], {"to": int(DType[to])}


def _reduced(make: Maker) -> Iterator[tuple[Array, tuple[int, ...], int]]:
    """Yields an input, the axes to reduce and keepdims."""
    for shape in _REDUCED:
        rank = len(shape)
        for axes in dict.fromkeys([(0,), (rank - 1,), (rank // 2,), tuple(range(0, rank, 2))]):
            x = make(*shape)
            if x.itemsize > 2 or x.size < 200:  # Long sums leave the range of narrow types.
                yield x, axes, int(make.rng.integers(2))
    yield make(0, 5), (1,), 1


def arg_reduction(make: Maker) -> Iterator[Call]:
    yield from (([x], {"axis": axes[0], "keepdims": keepdims}) for x, axes, keepdims in _reduced(make))


def reduction(
    make: Maker,
    *,
    integers: bool = False,
    nan: bool = False,
    positive: bool = False,
    near_one: bool = False,
    axes_input_since: int = 18,
) -> Iterator[Call]:
    """`integers` and `nan` add those inputs. `near_one` keeps long products finite."""
    if not make.floating and not integers:
        return
    make = replace(make, only_positive=positive)

    def call(x: Array, axes: Sequence[int], keepdims: int) -> Call:
        if make.opset >= axes_input_since:
            return [x, _ints(*axes)], {"keepdims": keepdims}
        return [x], {"axes": list(axes), "keepdims": keepdims}

    for x, axes, keepdims in _reduced(make):
        yield call((1 + x / 1000).astype(x.dtype) if near_one else x, axes, keepdims)
    yield [make(3, 11)], {}
    if make.floating and nan:
        x = make(37, 37)
        np.fill_diagonal(x[:35], np.nan)  # NaN is at each position of a vector, and two rows have none.
        yield from (call(x, (axis,), 0) for axis in (0, 1))


def softmax(make: Maker) -> Iterator[Call]:
    for shape in _REDUCED:
        yield from (([make(*shape)], {"axis": axis}) for axis in sorted({0, len(shape) // 2, len(shape) - 1}))
    yield from (([make(*shape)], {}) for shape in [(2, 3, 9), (0, 5), (4, 1)])
    masked = make(3, 19)
    masked[:, ::2] = -np.inf
    yield from (([x], {}) for x in (masked, (make(3, 19) + 200).astype(masked.dtype)))


def layer_norm(make: Maker, *, weights: int) -> Iterator[Call]:
    for shape, axis in [((3, 7), -1), ((2, 33), -1), ((2, 5, 13), 1), ((0, 8), -1), ((67, 1031), -1)]:
        yield [make(*shape), *(make(*shape[axis:]) for _ in range(weights))], {"axis": axis}
    yield [make(3, 19), make(19)], {"epsilon": 0.5}


def channel_norm(make: Maker, *, weights: int) -> Iterator[Call]:
    for shape in [(2, 3, 7), (1, 17, 3, 5), (2, 4, 33, 1), (2, 19, 41, 43)]:
        yield [make(*shape), *(make(shape[1], positive=True) for _ in range(weights))], {"epsilon": 0.125}


_PRODUCTS = [
    (1, 1, 1),
    (1, 67, 33),
    (7, 5, 1),
    (3, 17, 15),
    (13, 31, 65),
    (0, 3, 5),
    (3, 0, 5),
    (67, 523, 131),
]


def matmul(make: Maker) -> Iterator[Call]:
    yield from (([make(m, k), make(k, n)], {}) for m, k, n in _PRODUCTS)
    batches = [((2, 3, 5, 9), (9, 17)), ((2, 1, 5, 9), (3, 9, 17)), ((5, 9), (2, 9, 3))]
    for left, right in [*batches, ((19,), (19,)), ((19,), (2, 19, 5)), ((2, 5, 19), (19,))]:
        yield [make(*left), make(*right)], {}


def gemm(make: Maker) -> Iterator[Call]:
    for (m, k, n), (a, b) in itertools.product(_PRODUCTS, [(0, 0), (0, 1), (1, 0), (1, 1)]):
        bias = [(n,), (m, n), (m, 1), ()][make.rng.integers(4)]
        scales = {"alpha": 0.5, "beta": 2.0} if make.floating and a == b else {}
        inputs = [make(k, m) if a else make(m, k), make(n, k) if b else make(k, n), make(*bias)]
        yield inputs, {"transA": a, "transB": b, **scales}
    if make.opset >= 11:
        yield [make(5, 19), make(19, 17)], {}


_WINDOWS: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    ((7, 9), (1, 1), {}),
    ((7, 9), (3, 3), {"pads": [1, 1, 1, 1]}),
    ((8, 11), (3, 2), {"strides": [2, 3], "pads": [2, 0, 1, 1]}),
    ((9, 7), (2, 2), {"dilations": [3, 2]}),
    ((6, 7), (3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((35,), (4,), {"strides": [2]}),
    ((3, 4, 5), (2, 3, 2), {}),
    ((5, 4, 6), (3, 2, 2), {"strides": [2, 1, 3], "pads": [1, 0, 1, 2, 1, 0]}),
]


def conv(make: Maker, *, transposed: bool = False) -> Iterator[Call]:
    for (size, window, attributes), (c, m, group) in itertools.product(
        _WINDOWS, [(3, 5, 1), (17, 33, 1), (6, 4, 2), (19, 19, 19)]
    ):
        weights = (c, m // group) if transposed else (m, c // group)
        bias = [] if group == 2 else [make(m)]
        yield [make(2, c, *size), make(*weights, *window), *bias], {"group": group, **attributes}
    if transposed:  # The windows of a row neither overlap nor leave gaps.
        yield [make(2, 5, 3, 4, 19), make(5, 3, 2, 3, 2), make(3)], {"strides": [2, 2, 2]}
    yield [make(1, 9, 6, 37), make(*((9, 2) if transposed else (2, 9)), 3, 3), make(2)], {}
    yield [make(1, 35, 29, 31), make(35, 35, 3, 3)], {"pads": [1, 1, 1, 1]}


def pool(make: Maker, *, average: bool = False) -> Iterator[Call]:
    for (size, window, attributes), channels in itertools.product(_WINDOWS, (1, 17)):
        settings = {"kernel_shape": list(window), **attributes}
        yield [make(2, channels, *size)], settings
        if average and "pads" in settings:
            yield [make(2, channels, *size)], {**settings, "count_include_pad": 1}
    yield [make(1, 3, 8, 9)], {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}


def global_pool(make: Maker) -> Iterator[Call]:
    for (size, _, _), channels in itertools.product(_WINDOWS, (1, 17)):
        yield [make(2, channels, *size)], {}


def transpose(make: Maker) -> Iterator[Call]:
    yield from (([make(*shape)], {}) for shape in [(), (9,), (0, 3), (1, 7), (17, 33), (259, 263)])
    for shape in (3, 17, 9), (2, 5, 1, 19):
        yield from (([make(*shape)], {"perm": list(p)}) for p in itertools.permutations(range(len(shape))))


def gather(make: Maker) -> Iterator[Call]:
    for shape, picked in itertools.product([(19,), (5, 33), (3, 7, 9)], [(), (0,), (17,), (3, 5)]):
        for axis, size in enumerate(shape):
            lowest = -size if make.opset >= 11 else 0
            yield [make(*shape), make.rng.integers(lowest, size, picked)], {"axis": axis}


def concat(make: Maker) -> Iterator[Call]:
    for sizes, axis in itertools.product([(1,), (7, 9), (17, 0, 33)], range(3)):
        yield [make(*(size if i == axis else 3 + i for i in range(3))) for size in sizes], {"axis": axis}


def split(make: Maker) -> Iterator[Call]:
    for sizes, axis in itertools.product([(7, 9), (17, 0, 33)], range(3)):
        x, common = make(*(sum(sizes) if i == axis else 3 + i for i in range(3))), {"axis": axis}
        inputs, attributes = ([x, _ints(*sizes)], {}) if make.opset >= 13 else ([x], {"split": list(sizes)})
        yield inputs, {**common, **attributes, "outputs": len(sizes)}


def slices(make: Maker) -> Iterator[Call]:
    bounds = [(1, 18, 1), (-17, 2**63 - 1, 1), (5, 5, 1), (0, 99, 3), (-1, -(2**63), -1), (18, 2, -4)]
    for (start, end, step), axis in itertools.product(bounds, (0, 1)):
        if make.opset >= 10:
            yield [make(19, 35), *map(_ints, (start, end, axis, step))], {}
        elif step == 1:
            yield [make(19, 35)], {"starts": [start], "ends": [end], "axes": [axis]}


def repeat(make: Maker) -> Iterator[Call]:
    for shape, target in [((5, 1), (1, 19)), ((1, 17), (3, 1)), ((3, 1, 7), (1, 9, 1)), ((1, 3), (0, 1))]:
        yield [make(*shape), _ints(*target)], {}


def pad(make: Maker) -> Iterator[Call]:
    modes = "constant", "edge", "reflect", *(["wrap"] if make.opset >= 19 else [])
    for mode, pads in itertools.product(modes, ([0, 1, 0, 2], [3, 17, 1, 0])):
        x = make(5, 19)
        yield ([x, _ints(*pads)], {"mode": mode}) if make.opset >= 11 else ([x], {"mode": mode, "pads": pads})


def ranges(make: Maker) -> Iterator[Call]:
    for bounds in (0, 17, 1), (3, 3, 1), (5, 0, 1), (-9, 58, 3), (20, -13, -2):
        yield [np.array(bound).astype(make.dtype.numpy) for bound in bounds], {}


def cumulative(make: Maker) -> Iterator[Call]:
    for shape, exclusive, reverse in itertools.product([(17,), (5, 67), (3, 7, 9)], (0, 1), (0, 1)):
        for axis in range(len(shape)):
            x = make(*shape, positive=True)  # sums that cancel would have no digits to compare
            yield [x, np.array(axis, np.int64)], {"exclusive": exclusive, "reverse": reverse}
