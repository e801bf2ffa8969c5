"""Between the columns of a table and a model's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.dtypes import Array, DType
from ..._graph import ValueType

Rows: TypeAlias = "Array | list[Any]"
"""An array whose first axis is the rows, or one value a row where their shapes differ."""

_UNEVEN = "one of its rows holds lists of uneven lengths"
_NULL = "it has missing values; fill them first (NaN is a value)"


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _split(flat: Rows, lengths: Array) -> Rows:
    if isinstance(flat, np.ndarray) and (lengths == lengths[:1]).all():
        return flat.reshape(len(lengths), int(lengths[0]) if len(lengths) else 0, *flat.shape[1:])
    ends = np.cumsum(lengths)
    try:
        return [np.asarray(flat[end - length : end]) for length, end in zip(lengths, ends, strict=True)]
    except ValueError:
        raise ValueError(_UNEVEN) from None


def _from_arrow(column: Any) -> Rows:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count:
        raise ValueError(_NULL)
    if hasattr(column, "to_numpy_ndarray"):  # the tensor types of Arrow and of Ray
        return _from_numpy(column.to_numpy_ndarray())
    if isinstance(column, pa.ExtensionArray):
        return _from_arrow(column.storage)
    if _is_list(column.type):
        return _split(_from_arrow(column.flatten()), pc.list_value_length(column).to_numpy())
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise ValueError(f"its type {column.type} is not of numbers or text")
    return column.to_numpy(zero_copy_only=False)


def _from_numpy(column: Any) -> Any:
    if isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
        raise ValueError(_NULL)
    array = np.fromiter(column, object) if isinstance(column, list) else np.asarray(column)
    if array.ndim == 0:
        raise ValueError("it is one value, not a column")
    if array.dtype != object or array.ndim > 1 or all(isinstance(item, str | bytes) for item in array):
        return array
    if any(item is None for item in array):
        raise ValueError(_NULL)
    rows = [
        _from_numpy(item) if isinstance(item, list) or np.ndim(item) else np.array(item) for item in array
    ]
    rows = [row for row in rows if isinstance(row, np.ndarray)]
    if len(rows) < len(array):
        raise ValueError(_UNEVEN)
    if len({row.dtype.kind in "OUS" for row in rows if row.size}) > 1:
        raise ValueError("it mixes text and numbers")
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows


def read_column(column: Any) -> Rows:
    """Raises ValueError."""
    return _from_arrow(column) if isinstance(column, pa.Array | pa.ChunkedArray) else _from_numpy(column)


def cast(array: Array, dtype: DType) -> Array:
    """Floats are rounded to the input's type. Any other change of a value raises ValueError."""
    text = array.dtype.kind in "OUST"
    if not dtype or (dtype == DType.STRING and text):
        return array
    if array.size and (text or dtype == DType.STRING or not DType.of(array.dtype) or array.dtype.kind == "c"):
        wanted = "text" if dtype == DType.STRING else dtype.numpy
        raise ValueError(f"it holds {'text' if text else array.dtype}, and the input takes {wanted}")
    if array.dtype == dtype.numpy or not array.size:
        return array.astype(dtype.numpy, copy=False)
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy)
        if "INT" in dtype.name or dtype == DType.BOOL:
            kept = (result.astype(array.dtype) == array) & ((result < 0) == (array < 0))
        else:
            kept = np.isfinite(result) == np.isfinite(array)
    if not kept.all():
        raise ValueError(f"it holds {array[~kept][0]}, which the input's type {dtype.numpy} cannot")
    return result


def fit(parts: Sequence[Array], declared: ValueType) -> Array:
    """One input from its columns, which stand side by side. A flat row takes the declared shape."""
    rows = len(parts[0])
    array = parts[0] if len(parts) == 1 else np.hstack([p.reshape(rows, p.size // rows) for p in parts])
    if declared.shape is None:
        return array
    wanted, size = declared.shape[1:], array.size // rows
    fixed = [dim for dim in wanted if isinstance(dim, int)]
    if array.ndim == 1 + len(wanted):
        if all(w == s for w, s in zip(wanted, array.shape[1:], strict=True) if isinstance(w, int)):
            return array
    elif array.ndim <= 2 and len(fixed) == len(wanted) and size == math.prod(fixed):
        return array.reshape(rows, *fixed)
    elif array.ndim == 1 and math.prod(fixed) == 1:
        return array.reshape(rows, *(1 for _ in wanted))
    shape = ", ".join("?" if dim is None else str(dim) for dim in wanted)
    raise ValueError(f"a row has the shape {list(array.shape[1:])}, and the input takes [{shape}]")


def _dense_to_arrow(array: Array) -> Any:
    if array.dtype.type.__module__ == "ml_dtypes":
        array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    values = pa.array(array.ravel(), pa.string() if array.dtype == object else None)
    for axis in reversed(range(1, array.ndim)):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        values = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
    return values


def to_arrow(result: Any) -> Any:
    """Tensors become nested lists, whatever their sizes, so that every batch has the same type."""
    if isinstance(result, np.ndarray):
        return _dense_to_arrow(result)
    keys = pa.string() if isinstance(next(iter(result[0]), ""), str) else pa.int64()
    return pa.array([list(row.items()) for row in result], pa.map_(keys, pa.float32()))
