"""The edge cases of the operators that rearrange elements or write them at indices. See `_cases.py`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ._cases import Call, Maker

_REDUCTIONS_SINCE = {"add": 16, "mul": 16, "max": 18, "min": 18}


def _reductions(make: Maker) -> list[str]:
    is_numeric = make.dtype.numpy.itemsize >= 4
    return [name for name, since in _REDUCTIONS_SINCE.items() if make.opset >= since and is_numeric]


def scatter_elements(make: Maker) -> Iterator[Call]:
    for shape in (19,), (5, 33), (3, 7, 9), (300, 260):
        for axis, size in enumerate(shape):
            # Without a reduction, the result is open unless the indices along the axis differ.
            distinct = make.rng.random([max(1, size - 1) for size in shape]).argsort(axis)
            yield [make(*shape), distinct, make(*distinct.shape)], {"axis": axis}
            for reduction in _reductions(make):
                repeated = make.rng.integers(-size, size, distinct.shape, np.int32)
                inputs = [make(*shape, positive=True), repeated, make(*repeated.shape, positive=True)]
                yield inputs, {"axis": axis, "reduction": reduction}


def scatter_nd(make: Maker) -> Iterator[Call]:
    yield [make(5, 19), np.array([[4], [0]]), make(2, 19)], {}
    yield [make(5, 19), np.zeros((0, 2), np.int64), make(0)], {}
    for reduction, depth in itertools.product(_reductions(make), (1, 2)):
        indices = make.rng.integers(-9, 9, (70 if reduction == "add" else 7, depth))
        updates = make(len(indices), *(9, 3)[depth - 1 :], positive=True)
        yield [make(9, 9, 3, positive=True), indices, updates], {"reduction": reduction}


def tensor_scatter(make: Maker) -> Iterator[Call]:
    yield [make(2, 3, 7, 5), make(2, 3, 2, 5)], {}
    yield [make(2, 3, 7, 5), make(2, 3, 2, 5), np.array([5, 1])], {}
    yield [make(2, 7, 5), make(2, 4, 5), np.array([5, 15])], {"axis": 1, "mode": "circular"}


def compress(make: Maker) -> Iterator[Call]:
    for attributes in {}, {"axis": 0}, {"axis": 1}, {"axis": 2}:
        yield [make(5, 7, 9), np.array([True, False, True, True, False])], attributes
    yield [make(5, 7), np.zeros(5, bool)], {"axis": 0}


def reverse_sequence(make: Maker) -> Iterator[Call]:
    for rest in (), (9,), (2, 17):
        yield [make(5, 3, *rest), np.array([5, 1, 3])], {}
        yield [make(3, 5, *rest), np.array([2, 5, 4])], {"batch_axis": 0, "time_axis": 1}


def blocks(make: Maker, *, to_space: bool) -> Iterator[Call]:
    for size, attributes in itertools.product((1, 2, 3), ({}, {"mode": "CRD"})):
        shape = (2, 2 * size * size, 3, 67) if to_space else (2, 2, 3 * size, 67 * size)
        yield [make(*shape)], {"blocksize": size, **attributes}


def triangle(make: Maker) -> Iterator[Call]:
    for shape, k, upper in itertools.product([(5, 19), (2, 9, 4), (0, 3)], (-99, -2, 0, 3), (0, 1)):
        yield [make(*shape), np.array(k)], {"upper": upper}


def top_k(make: Maker) -> Iterator[Call]:
    for (shape, axis), k in itertools.product([((19,), 0), ((3, 300), 1), ((9, 5), 0)], (1, 7)):
        if make.opset < 10:
            yield [make(*shape)], {"axis": axis, "k": k, "outputs": 2}
            continue
        for order in {}, {"largest": 0}:
            yield [make(*shape), np.array([k])], {"axis": axis, **order, "outputs": 2}
