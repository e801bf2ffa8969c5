"""Between the columns of a table and a model's tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.dtypes import Array, DType
from ..._graph import ValueType
from ..arrays import in_numpys_own_type

Rows: TypeAlias = "Array | list[Any]"
"""An array whose first axis is the rows, or one value a row where their shapes differ."""

_UNEVEN = "one of its rows holds lists of uneven lengths"


class _Missing(ValueError):
    def __init__(self) -> None:
        super().__init__("it has missing values; fill them first (only a missing float is taken, as NaN)")


def _is_whole(dtype: DType) -> bool:
    return "INT" in dtype.name or dtype == DType.BOOL


def _split(flat: Rows, lengths: Array) -> Rows:
    """Cuts the items of all rows into rows of these lengths."""
    if isinstance(flat, np.ndarray) and (lengths == lengths[:1]).all():
        return flat.reshape(len(lengths), int(lengths[0]) if len(lengths) else 0, *flat.shape[1:])
    ends = np.cumsum(lengths)
    try:
        return [np.asarray(flat[end - length : end]) for length, end in zip(lengths, ends, strict=True)]
    except ValueError:
        raise ValueError(_UNEVEN) from None


def _from_arrow(column: Any, dtype: DType) -> Rows:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if hasattr(column, "to_numpy_ndarray"):
        return _from_tensors(column, dtype)
    if isinstance(column, pa.ExtensionArray):
        return _from_arrow(column.storage, dtype)
    if column.null_count and not pa.types.is_floating(column.type):
        raise _Missing
    if hasattr(column.type, "value_field") and not pa.types.is_map(column.type):  # It is of lists.
        return _split(_from_arrow(column.flatten(), dtype), pc.list_value_length(column).to_numpy())
    if pa.types.is_decimal(column.type):
        column = _from_decimals(column, dtype)
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise ValueError(f"its type {column.type} is not of numbers or text")
    return column.to_numpy(zero_copy_only=False)  # A null float becomes NaN.


def _from_tensors(column: Any, dtype: DType) -> Rows:
    """Reads the tensor types of Arrow and of Ray, whose own conversion takes no notice of nulls."""
    storage = column.storage
    if storage.null_count:
        raise _Missing
    items = (storage.field("data") if pa.types.is_struct(storage.type) else storage).flatten()
    if items.null_count:
        if not (pa.types.is_floating(items.type) and pa.types.is_fixed_size_list(storage.type)):
            raise _Missing
        filled = pa.array(items.to_numpy(zero_copy_only=False))
        column = column.type.wrap_array(pa.FixedSizeListArray.from_arrays(filled, type=storage.type))
    return _from_numpy(column.to_numpy_ndarray(), dtype)


def _from_decimals(column: Any, dtype: DType) -> Any:
    if not _is_whole(dtype):
        return column.cast(pa.string()).cast(pa.float64())  # Arrow's direct cast may miss the nearest float.
    try:
        return column.cast(pa.uint64() if dtype == DType.UINT64 else pa.int64())
    except pa.ArrowInvalid:
        raise ValueError(f"it holds a decimal that the input's type {dtype.numpy} cannot") from None


def _from_numpy(column: Any, dtype: DType) -> Any:
    if np.ma.is_masked(column):
        if column.dtype.kind != "f":
            raise _Missing
        column = column.filled(np.nan)
    array = np.fromiter(column, object) if isinstance(column, list) else np.asarray(column)
    if array.ndim == 0:
        raise ValueError("it is one value, not a column")
    if array.dtype != object or all(isinstance(item, str | bytes) for item in array.flat):
        return array
    rows = [_from_object(item, dtype) for item in array]
    if not all(isinstance(row, np.ndarray) for row in rows):
        raise ValueError(_UNEVEN)
    dtypes = {row.dtype for row in rows if row.size}
    if len({found.kind in "OUS" for found in dtypes}) > 1:
        raise ValueError("it mixes text with numbers or missing values")
    if len(dtypes) > 1 and _is_whole(dtype):  # NumPy would join them as floats, which round large integers.
        rows = [cast(row, dtype) for row in rows]
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows


def _from_object(item: Any, dtype: DType) -> Any:
    """Reads one item of a Python list or of an array of objects."""
    if isinstance(item, list) or np.ndim(item):
        return _from_numpy(item, dtype)
    if isinstance(item, Decimal):
        return np.array(_from_arrow(pa.array([item]), dtype)[0])
    array = np.array(item)
    if array.dtype == object and pa.scalar(item, from_pandas=True).as_py() is None:
        raise _Missing
    return array


def read_column(column: Any, dtype: DType) -> Rows:
    """Reads a column of any kind of batch, for an input of that type. It raises ValueError."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _from_arrow(column, dtype)
    if hasattr(column, "isna") and not isinstance(column.dtype, np.dtype):
        # NumPy would turn pandas' nullable integers and its categoricals into floats.
        return _from_arrow(pa.array(column), dtype)
    try:
        return _from_numpy(column, dtype)
    except _Missing:
        # Arrow finds out whether what is missing stands among floats.
        with contextlib.suppress(pa.ArrowException, TypeError):
            return _from_arrow(pa.array(column, from_pandas=True), dtype)
        raise


def cast(array: Array, dtype: DType) -> Array:
    """Numbers are rounded to a float type. Any other change of a value raises ValueError."""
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
        if _is_whole(dtype):
            kept = (result.astype(array.dtype) == array) & ((result < 0) == (array < 0))
        else:
            kept = np.isfinite(result) == np.isfinite(array)
    if not kept.all():
        raise ValueError(f"it holds {array[~kept][0]}, which the input's type {dtype.numpy} cannot")
    return result


def fit(parts: Sequence[Array], declared: ValueType) -> Array:
    """Makes one input of its columns, side by side. A flat row takes the declared shape."""
    rows = len(parts[0])
    array = parts[0]
    if len(parts) > 1:
        array = np.hstack([part.reshape(rows, part.size // rows) for part in parts])
    if declared.shape is None:
        return array
    wanted, size = declared.shape[1:], array.size // rows
    fixed = [dim for dim in wanted if isinstance(dim, int)]
    if array.ndim == 1 + len(wanted):
        pairs = zip(wanted, array.shape[1:], strict=True)
        if all(dim == found for dim, found in pairs if isinstance(dim, int)):
            return array
    elif array.ndim <= 2 and len(fixed) == len(wanted) and size == math.prod(fixed):
        return array.reshape(rows, *fixed)
    elif array.ndim == 1 and math.prod(fixed) == 1:
        return array.reshape(rows, *(1 for _ in wanted))
    shape = ", ".join("?" if dim is None else str(dim) for dim in wanted)
    raise ValueError(f"a row has the shape {list(array.shape[1:])}, and the input takes [{shape}]")


def _dense_to_arrow(array: Array) -> Any:
    array = in_numpys_own_type(array)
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
