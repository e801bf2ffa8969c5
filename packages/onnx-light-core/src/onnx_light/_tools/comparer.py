"""Whether two results agree, and where they do not. `check`, `compare`, tuning and the benchmarks use it.

A result is a tensor, a sequence, a map or None. Its structure, types, shapes, strings and integers must be
equal, and NaN and the infinities must be in the same places. A `Tolerance` judges the other floats.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._base.dtypes import Array, DType

_BLOCK_ELEMENTS = 1 << 16  # Rows are widened to float64 this many elements at a time, to bound the memory.
_OUTLIER_FACTOR = 32
_SMALL_VALUE = 1e-2
# An attention mask holds values beyond these, which say nothing about the size of the others.
_MASK_LIMITS = {DType.FLOAT16: 6e4, DType.BFLOAT16: 1e38, DType.FLOAT: 1e38, DType.DOUBLE: 1e307}
_MOST_FLIPS = 0.01  # This share of a quantized tensor may be rounded to the neighbouring level.
_MOST_TYPICAL_VALUE = 1e3

# These pairs of rtol and atol allow for another order of summation, and for errors in the last few places.
_ELEMENT_TOLERANCES = {
    DType.DOUBLE: (1e-6, 1e-7),  # Attributes and the constants in formulas are float32.
    DType.FLOAT: (1e-4, 1e-5),
    DType.FLOAT16: (5e-3, 5e-3),
    DType.BFLOAT16: (4e-2, 4e-2),
    DType.COMPLEX64: (1e-4, 1e-5),
    DType.COMPLEX128: (1e-6, 1e-7),
}


class Tolerance(Protocol):
    def wrong(self, got: Array, expected: Array) -> Array:
        """Marks the elements that are too far off, in two tensors of numbers with one type and shape."""


@dataclass(frozen=True)
class ByElement:
    """A float may be off by `atol * scale + rtol * abs(expected)`. None stands for its type's own."""

    rtol: float | None = None
    atol: float | None = None
    terms: int | None = 1
    """The size of the largest input, by which the scale allows for long sums. With None, the scale is 1."""

    def wrong(self, got: Array, expected: Array) -> Array:
        dtype, unequal = DType.of(expected.dtype), _unequal(got, expected)
        if dtype not in _ELEMENT_TOLERANCES:
            return unequal
        rtol, atol = _ELEMENT_TOLERANCES[dtype]
        rtol = rtol if self.rtol is None else self.rtol
        atol = atol if self.atol is None else self.atol
        got, expected = _wide(got), _wide(expected)
        sizes, scale = np.abs(expected), 1.0
        if self.terms is not None:
            # Where terms cancel, the error goes with their size and not with that of the result.
            finite = np.sort(sizes[np.isfinite(sizes)], axis=None)
            typical = min(float(finite[finite.size // 2]), _MOST_TYPICAL_VALUE) if finite.size else 0.0
            scale = max(1.0, typical, math.sqrt(self.terms / expected.size))
        elif dtype == DType.BFLOAT16:
            rtol = max(rtol, 2**-6)  # ONNX's own test runner does the same.
        return unequal & ~(np.isfinite(expected) & (np.abs(got - expected) <= atol * scale + rtol * sizes))


@dataclass(frozen=True)
class ByRow:
    """A float may be off by this share of its own size or of its row's. `_row_sizes` defines the latter."""

    share: float
    quantized: bool = False
    """Whether a few elements may have been rounded to the neighbouring level of an 8-bit or 16-bit grid."""

    def wrong(self, got: Array, expected: Array) -> Array:
        floats = is_float(expected)
        wrong = _errors(got, expected) > self.share if floats else _unequal(got, expected)
        if not self.quantized or wrong.sum() > max(1, _MOST_FLIPS * wrong.size):
            return wrong
        if floats:  # A grid spans the whole tensor, so one level is a share of that span.
            level = self.share * np.abs(_wide(expected[np.isfinite(expected)])).max(initial=0)
        elif expected.dtype.itemsize <= 2 and expected.dtype != bool:
            level = 1
        else:
            return wrong
        return wrong & ~(np.abs(_wide(got) - _wide(expected)) <= level)


@dataclass(frozen=True)
class ByDirection:
    """The cosine of the angle between two float tensors must reach `least`, or all that differs is wrong."""

    least: float

    def wrong(self, got: Array, expected: Array) -> Array:
        ours, theirs = _wide(got).ravel(), _wide(expected).ravel()
        cosine = np.vdot(ours, theirs).real / (np.linalg.norm(ours) * np.linalg.norm(theirs))
        return _unequal(got, expected) & (not (is_float(expected) and cosine >= self.least))


EXACT = ByElement(rtol=0, atol=0)


class _OtherStructure(Exception):
    """The message says where and how."""


def _tensor_pairs(got: Any, expected: Any, place: str) -> Iterator[tuple[str, Array, Array]]:
    """Yields the place of each tensor, and its two versions, which have the same type and shape."""
    if isinstance(expected, list | tuple):
        if not isinstance(got, list | tuple) or len(got) != len(expected):
            raise _OtherStructure(f"{place}: expected {len(expected)} values")
        for index, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
            yield from _tensor_pairs(ours, theirs, f"{place} {index}")
        return
    if got is None and expected is None:
        return
    if isinstance(expected, dict):
        if not isinstance(got, dict) or got.keys() != expected.keys():
            raise _OtherStructure(f"{place}: expected a map with the keys {list(expected)}")
        got, expected = np.array([got[key] for key in expected]), np.array(list(expected.values()))
    if expected is None or not isinstance(got, np.ndarray):
        wanted = "None" if expected is None else "a tensor"
        raise _OtherStructure(f"{place}: got {type(got).__name__}, expected {wanted}")
    expected = np.asarray(expected)
    if DType.of(got.dtype) != DType.of(expected.dtype):
        raise _OtherStructure(f"{place}: got {got.dtype}, expected {expected.dtype}")
    if got.shape != expected.shape:
        raise _OtherStructure(f"{place}: got shape {list(got.shape)}, expected {list(expected.shape)}")
    yield place, got, expected


def difference(got: Any, expected: Any, tolerance: Tolerance | None, place: str = "output") -> str | None:
    """Returns the first difference in words, or None. Without a tolerance, only types and shapes count."""
    try:
        for where, ours, theirs in _tensor_pairs(got, expected, place):
            if tolerance is None or not (wrong := _unequal(ours, theirs)).any():
                continue
            if DType.of(theirs.dtype) != DType.STRING:
                with np.errstate(all="ignore"):
                    wrong = np.asarray(tolerance.wrong(ours, theirs))
            if wrong.any():
                first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                return (
                    f"{where}: {wrong.sum()} of {wrong.size} values differ, the first at {list(first)}: "
                    f"got {ours[first]!s}, expected {theirs[first]!s}"
                )
    except _OtherStructure as error:
        return str(error)
    return None


def largest_error(got: Any, expected: Any) -> float:
    """Returns the largest error as `ByRow` measures it. It is infinite where no tolerance would do."""
    largest = 0.0
    try:
        for _, ours, theirs in _tensor_pairs(got, expected, ""):
            if not _unequal(ours, theirs).any():
                continue
            if DType.of(theirs.dtype) == DType.STRING:
                return math.inf
            with np.errstate(all="ignore"):
                largest = max(largest, float(_errors(ours, theirs).max()))
    except _OtherStructure:
        return math.inf
    return largest


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _unequal(got: Array, expected: Array) -> Array:
    with np.errstate(all="ignore"):
        unequal = np.asarray(got != expected)
        if is_float(expected):
            unequal &= ~(np.isnan(got) & np.isnan(expected))
    return unequal


def _blocks(rows: Array) -> Iterator[slice]:
    step = max(1, _BLOCK_ELEMENTS // rows.shape[1])
    return (slice(start, start + step) for start in range(0, len(rows), step))


def _row_sizes(rows: Array) -> Array:
    """Returns for each row the size against which errors count, since a sum may cancel to almost nothing.

    It is the row's largest magnitude, but at most `_OUTLIER_FACTOR` times the median of those that are not
    0, so that no large value hides an error in another row or in its own.
    """
    limit = _MASK_LIMITS.get(DType.of(rows.dtype), math.inf)
    sizes = np.empty(len(rows))
    for block in _blocks(rows):
        magnitudes = np.abs(_wide(rows[block]))
        magnitudes = np.sort(np.where(magnitudes < limit, magnitudes, 0))
        middle = -1 - np.count_nonzero(magnitudes, axis=1) // 2
        medians = magnitudes[np.arange(len(magnitudes)), middle]
        sizes[block] = np.minimum(magnitudes[:, -1], _OUTLIER_FACTOR * medians)
    nonzero = np.sort(sizes[sizes > 0])
    if not nonzero.size:
        return np.ones(len(rows))
    # A whole row may cancel too, or lie in the tail of a sigmoid, which runtimes compute to a fixed place.
    lower_quartile = nonzero[nonzero.size // 4]
    return np.maximum(sizes, max(lower_quartile, min(nonzero[-1], _SMALL_VALUE)))


def _errors(got: Array, expected: Array) -> Array:
    """Returns each element's error, as a share of the larger of its expected size and its row's."""
    shape = expected.shape
    got, expected = (array.reshape(-1, *shape[-1:] or [1]) for array in (got, expected))
    sizes, errors = _row_sizes(expected), np.empty(expected.shape, np.float32)
    for block in _blocks(expected):
        theirs = _wide(expected[block])
        gaps = np.abs(_wide(got[block]) - theirs)
        if not is_float(expected):  # Doubles cannot tell the largest integers from their neighbours.
            gaps = np.maximum(gaps, 1)
        shares = gaps / np.maximum(np.abs(theirs), sizes[block, None])
        shares[np.isnan(shares)] = math.inf
        errors[block] = np.where(_unequal(got[block], expected[block]), shares, 0)
    return errors.reshape(shape)


def is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name
