"""The operators on NumPy arrays. Attributes arrive checked; inputs are checked here."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]

_UFUNCS: dict[str, np.ufunc] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Equal": np.equal}
_REDUCERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def scalar(value: float, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= float(value) <= np.iinfo(dtype).max:
        raise ValueError(f"{value} is outside the range of {dtype}")
    with np.errstate(over="ignore"):
        return np.array(value).astype(dtype)


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Half-precision inputs are computed in float32 and rounded once."""
    if dtype.name in ("float16", "bfloat16"):
        return np.dtype(np.float32)
    if dtype.kind not in "iuf":
        raise ValueError(f"expected numbers, got {dtype}")
    return dtype


def _sigmoid(x: Array) -> Array:
    if x.dtype.kind != "f":
        raise ValueError(f"a sigmoid needs floating-point input, got {x.dtype}")
    decay = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    return np.where(x >= 0, 1, decay) / (1 + decay)


class _Arithmetic:
    """The builder that evaluates a formula."""

    def __call__(self, op_type: str, *inputs: Array, **attributes: Any) -> Array:
        if op_type == "Sigmoid":
            return _sigmoid(*inputs)
        if op_type == "Where":
            return np.where(inputs[0], inputs[1], inputs[2])
        if op_type == "Transpose":
            if inputs[0].ndim != 4:
                raise ValueError(f"transposeMiddle needs a result of rank 4, got shape {inputs[0].shape}")
            return inputs[0].transpose(attributes["perm"])
        try:
            return _UFUNCS[op_type](*inputs)
        except ValueError:
            raise ValueError(f"shapes {inputs[0].shape} and {inputs[1].shape} do not broadcast") from None

    def scalar(self, value: float, like: Array) -> Array:
        return scalar(value, like.dtype)


def elementwise(formula: Callable[..., Any], /, *inputs: Array, **attributes: Any) -> tuple[Array, ...]:
    dtype = inputs[0].dtype
    if any(x.dtype != dtype for x in inputs):
        raise ValueError(f"expected inputs of one type, got {', '.join(str(x.dtype) for x in inputs)}")
    working = _working_type(dtype)
    result = formula(_Arithmetic(), *(x.astype(working, copy=False) for x in inputs), **attributes)
    return tuple(np.asarray(x, dtype, order="C") for x in (result if isinstance(result, tuple) else [result]))


def transpose_cast(target: type[np.generic], /, x: Array) -> Array:
    _working_type(x.dtype)
    if x.ndim != 2:
        raise ValueError(f"expected a matrix, got shape {x.shape}")
    return x.T.astype(target, order="C")


def rotary(x: Array, splits: Array | None = None, *, side: str = "left") -> Array:
    _working_type(x.dtype)
    if x.ndim == 0 or x.shape[-1] % 2:
        raise ValueError(f"expected an even last dimension, got shape {x.shape}")
    half = x.shape[-1] // 2
    if splits is not None and splits.tolist() not in ([half], [half, half]):
        raise ValueError(f"expected splits [{half}, {half}] for shape {x.shape}, got {splits.tolist()}")
    first, second = x[..., :half], x[..., half:]
    return np.concatenate((second, -first) if side == "left" else (-second, first), axis=-1)


def _dimensions(shape: Array) -> tuple[int, ...]:
    if shape.ndim != 1 or shape.dtype.kind not in "iu" or (shape < 0).any():
        raise ValueError(f"expected the shape as a vector of non-negative integers, got {shape!r}")
    return tuple(shape.tolist())


def tri_matrix(shape: Array, csts: Array) -> Array:
    dimensions = _dimensions(shape)
    if len(dimensions) != 2:
        raise ValueError(f"expected a shape of two dimensions, got {list(dimensions)}")
    if csts.shape != (3,):
        raise ValueError(f"expected three constants (lower, diagonal, upper), got shape {csts.shape}")
    result = np.full(dimensions, csts[2], csts.dtype)
    if result.size:
        result[np.tri(dimensions[0], dimensions[1], -1, dtype=bool)] = csts[0]
        np.fill_diagonal(result, csts[1])
    return result


def _scatter(shape: Array, indices: Array, updates: Array, reduction: str, masked: int | None) -> Array:
    dimensions = _dimensions(shape)
    if indices.dtype.kind not in "iu":
        raise ValueError(f"expected integer indices, got {indices.dtype}")
    if indices.ndim == 0 or indices.shape[-1] > len(dimensions):
        raise ValueError(f"indices of shape {indices.shape} cannot address a tensor of shape {dimensions}")
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    addressed, block = dimensions[:depth], dimensions[depth:]
    if updates.shape != indices.shape[:-1] + block:
        raise ValueError(f"expected updates of shape {indices.shape[:-1] + block}, got {updates.shape}")

    tuples, values = indices.reshape(count, depth), updates.reshape(count, math.prod(block))
    if masked is not None:
        keep = (tuples != masked).all(axis=1)
        tuples, values = tuples[keep], values[keep]
    result = np.zeros((math.prod(addressed), values.shape[1]), _working_type(updates.dtype))
    rows = np.zeros(len(tuples), np.int64)
    for axis, (column, size) in enumerate(zip(tuples.T, addressed, strict=True)):
        if (outside := column[(column < -size) | (column >= size)]).size:
            raise ValueError(f"index {outside[0]} is out of range for axis {axis} of size {size}")
        rows = rows * size + column.astype(np.int64) % size

    if reduction == "none":  # NumPy does not promise which of several assignments to one row wins
        written, last = np.unique(rows[::-1], return_index=True)
        result[written] = values[::-1][last]
    else:
        _REDUCERS[reduction].at(result, rows, values.astype(result.dtype, copy=False))
    return result.reshape(dimensions).astype(updates.dtype, copy=False)


def scatter(
    shape: Array, indices: Array, updates: Array, *, reduction: str = "add", strategy: str = ""
) -> Array:
    """`strategy` chooses between CUDA implementations and changes no result."""
    return _scatter(shape, indices, updates, reduction, None)


def masked_scatter(
    shape: Array,
    indices: Array,
    updates: Array,
    *,
    reduction: str = "add",
    maskedValue: int = -1,
    strategy: str = "",
) -> Array:
    return _scatter(shape, indices, updates, reduction, maskedValue)
