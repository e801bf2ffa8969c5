"""Dtype handling and argument checks that the operator families share."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from onnx_light import Array, DType

Dtype: TypeAlias = np.dtype[Any]
# Many arguments were attributes in early opsets and are inputs in later ones.
Ints: TypeAlias = Array | Sequence[int]
P = ParamSpec("P")

# Kernels that expand their input (windows, samples, scores) work on about this many elements at a time.
BLOCK = 1 << 22
# A float32 sum of this many terms is off by at most 2e-6 of their size, in any order.
_SHORT_SUM = 64
# A float32 product of this depth is off by about 1e-5 at worst. Shorter blocks would slow ordinary layers.
_PRODUCT_BLOCK = 2048


@functools.cache
def is_float(dtype: Dtype) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and the 8, 6 and 4-bit floats."""
    return "float" in dtype.name


def widen(x: Array) -> Array:
    """Floats narrower than float32 become float32; everything else is returned as it is."""
    return x.astype(np.float32) if x.itemsize < 4 and is_float(x.dtype) else x


def as_float(x: Array) -> Array:
    """Returns `x` as float32 or float64."""
    return widen(x) if is_float(x.dtype) else x.astype(np.float64)


def widened(function: Callable[P, Array]) -> Callable[P, Array]:
    """Makes a function compute on widened inputs and round once, to the dtype of the first input."""

    @functools.wraps(function)
    def wrapper(*inputs: Any, **attributes: Any) -> Array:
        call: Callable[..., Array] = function
        result = call(*(None if x is None else widen(x) for x in inputs), **attributes)
        return np.asarray(result).astype(inputs[0].dtype, copy=False)

    return wrapper


def numpy_dtype(code: int) -> Dtype:
    if code == DType.UNDEFINED or code not in DType.__members__.values():
        raise ValueError(f"expected an ONNX element type, got {code}")
    return np.dtype(DType(code).numpy)


def lowest(dtype: Dtype) -> Any:
    if dtype.kind == "b":
        return False
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


def highest(dtype: Dtype) -> Any:
    if dtype.kind == "b":
        return True
    return np.inf if is_float(dtype) else np.iinfo(dtype).max


def ints(values: Ints) -> list[int]:
    return [int(v) for v in (values.ravel().tolist() if isinstance(values, np.ndarray) else values)]


def scalar(value: Array | float, name: str) -> Any:
    """Returns the one element of `value`, as a Python number."""
    array = np.asarray(value)
    if array.size != 1:
        raise ValueError(f"{name} must hold one element, got shape {array.shape}")
    return widen(array).item()


def positive(value: int, name: str) -> int:
    if value < 1:
        raise ValueError(f"{name} must be positive, got {value}")
    return value


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def one_of(value: Any, choices: Collection[Any], name: str) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def axis_of(axis: int, rank: int) -> int:
    """Returns the axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Ints, rank: int) -> tuple[int, ...]:
    result = tuple(axis_of(axis, rank) for axis in ints(axes))
    if len(set(result)) != len(result):
        raise ValueError(f"axes {ints(axes)} name an axis twice")
    return result


def check_rank(x: Array, name: str, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise ValueError(f"{name} must have rank {wanted}, got shape {x.shape}")


def check_shape(x: Array | None, name: str, shape: Sequence[int]) -> None:
    if x is not None and x.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {x.shape}")


def check_broadcast(x: Array | None, name: str, shape: Sequence[int]) -> None:
    """`x` must stretch to `shape` without enlarging it."""
    if x is None:
        return
    if x.ndim > len(shape) or any(a not in (1, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"{name} of shape {x.shape} does not broadcast to {tuple(shape)}")


def check_range(values: Array, name: str, low: int, high: int) -> None:
    if not values.size:
        return
    extremes = (values.item(),) if values.size == 1 else (values.min(), values.max())
    for extreme in extremes:
        if not low <= extreme <= high:
            raise ValueError(f"{name} must lie in [{low}, {high}], got {extreme}")


@functools.cache
def _physical_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 1 << 40  # The system does not say, so only what is absurd anywhere is refused.


def checked_shape(shape: Iterable[int], itemsize: int) -> tuple[int, ...]:
    """Returns a shape that came from attributes or tensor values, unless it could never be allocated.

    The operating system may grant an absurd allocation and kill the process once it is filled. Axes of
    length zero count as one, since kernels build an index for each of the other axes.
    """
    dims = tuple(int(dim) for dim in shape)
    if any(dim < 0 for dim in dims):
        raise ValueError(f"dimensions must not be negative, got {dims}")
    if math.prod(dim or 1 for dim in dims) * itemsize > _physical_memory():
        raise ValueError(f"a tensor of shape {dims} does not fit in this machine's memory")
    return dims


def along(vector: Array, axis: int, rank: int) -> Array:
    """Returns the vector shaped to broadcast along `axis` of a tensor of rank `rank`."""
    return vector.reshape([vector.size if i == axis else 1 for i in range(rank)])


def at(axis: int, index: Any) -> tuple[Any, ...]:
    """Returns the subscript that applies `index` to a non-negative `axis`."""
    return (*[slice(None)] * axis, index)


def subscript(*parts: Any) -> tuple[Any, ...]:
    """Returns a subscript of mixed parts, which the type checker would refuse as a literal."""
    return parts


def blocks(count: int, elements_each: int) -> list[slice]:
    """Splits `count` items into runs of about BLOCK elements."""
    step = max(1, BLOCK // max(1, elements_each))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def accumulator(dtype: Dtype, terms: int) -> Dtype:
    """Returns the type in which so many terms can be added one after another without drift."""
    return np.dtype(np.float64) if terms > _SHORT_SUM and is_float(dtype) else dtype


def total(x: Array, axes: int | tuple[int, ...]) -> Array:
    """Sums over the axes and keeps them. NumPy alone sums pairwise only along a contiguous axis."""
    terms = x.shape[axes] if isinstance(axes, int) else math.prod(x.shape[axis] for axis in axes)
    return np.asarray(x.sum(axes, accumulator(x.dtype, terms), keepdims=True)).astype(x.dtype, copy=False)


def mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Averages over the axes in float64, and keeps them."""
    sums = x.sum(axes, np.float64, keepdims=True)
    return np.asarray(sums / math.prod(x.shape[axis] for axis in axes)).astype(x.dtype, copy=False)


def matrix_product(a: Array, b: Array) -> Array:
    """Returns `a @ b`. A long float32 product is made in blocks, which are added in float64."""
    inner = a.shape[-1]
    if inner <= _PRODUCT_BLOCK or np.result_type(a, b) != np.float32:
        return a @ b
    sums: Any = 0
    for start in range(0, inner, _PRODUCT_BLOCK):
        block = slice(start, start + _PRODUCT_BLOCK)
        sums += (a[..., block] @ (b[block] if b.ndim == 1 else b[..., block, :])).astype(np.float64)
    return np.asarray(sums, np.float32)
