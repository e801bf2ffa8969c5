"""TensorProto to NumPy, without a copy where the data is raw."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .._base.dtypes import PACKED_BITS, Array, DType
from .._base.errors import ModelError
from .._limits import Limits
from .external import ExternalFiles
from .messages import TensorProto

if TYPE_CHECKING:
    import onnx

_LARGEST_EMPTY = 2**31  # NumPy loops over the other dimensions of an empty array, which could take hours.
# The field in which a tensor without raw data lists its elements, and that field's type.
_LISTS = {
    DType.FLOAT: ("float_data", np.float32),
    DType.DOUBLE: ("double_data", np.float64),
    DType.INT64: ("int64_data", np.int64),
    **dict.fromkeys([DType.INT32, DType.INT8, DType.UINT8, DType.BOOL], ("int32_data", np.int32)),
}


def _unpacked(tensor: TensorProto) -> Array:
    from onnx import numpy_helper  # Only the rarer forms are worth its import.

    return numpy_helper.to_array(tensor)


class TensorReader:
    """It serves the building of one plan, whose sparse tensors share one limit."""

    def __init__(self, external: ExternalFiles, limits: Limits) -> None:
        self._external = external
        self._limits = limits
        self._sparse_bytes = 0

    def read(self, tensor: TensorProto, raw: memoryview | bytes | None = None) -> Array:
        try:
            return self._read(tensor, raw)
        except (ValueError, TypeError, KeyError, OverflowError, IndexError) as error:
            raise ModelError(f"tensor {tensor.name!r}: {error}") from None

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices, shape = self.read(sparse.values), self.read(sparse.indices), tuple(sparse.dims)
        try:
            self._sparse_bytes += abs(math.prod(shape)) * values.itemsize
            if self._sparse_bytes > self._limits.sparse_bytes:
                raise ValueError(f"made dense, it passes the limit sparse_bytes={self._limits.sparse_bytes}")
            if values.ndim != 1 or indices.shape not in ((values.size,), (values.size, len(shape))):
                raise ValueError(f"it has values {list(values.shape)} and indices {list(indices.shape)}")
            if indices.dtype.kind != "i" or (indices < 0).any():
                raise ValueError("its indices are negative or not integers")
            array = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)
            array.reshape(-1)[flat] = values
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            raise ModelError(f"sparse tensor {sparse.values.name!r}: {error}") from None
        return array

    def _read(self, tensor: TensorProto, raw: memoryview | bytes | None) -> Array:
        dtype, shape = DType(tensor.data_type), tuple(tensor.dims[:])
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape {list(shape)} has a negative dimension")
        if 0 in shape and math.prod(filter(None, shape)) >= _LARGEST_EMPTY:
            raise ValueError(f"its shape {list(shape)} is empty, yet too large")
        needed = (math.prod(shape) * PACKED_BITS.get(dtype, 8 * dtype.numpy.itemsize) + 7) // 8
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
            raw = self._external.read(entries.get("location", ""), offset, length)
        elif raw is None and tensor.HasField("raw_data"):
            raw = tensor.raw_data
        if dtype == DType.STRING:
            if raw or len(tensor.string_data) != math.prod(shape):
                raise ValueError(
                    f"STRING{list(shape)} does not have {math.prod(shape)} entries in string_data"
                )
            return np.array([item.decode() for item in tensor.string_data], object).reshape(shape)
        if raw is None:
            if dtype in _LISTS and not tensor.HasField("segment"):
                field, listed_as = _LISTS[dtype]
                return (
                    np.array(getattr(tensor, field), listed_as).astype(dtype.numpy, copy=False).reshape(shape)
                )
            return _unpacked(tensor)
        if len(raw) != needed:
            raise ValueError(f"{dtype.name}{list(shape)} needs {needed} bytes, but it has {len(raw)}")
        if dtype in PACKED_BITS:
            return _unpacked(TensorProto(data_type=dtype, dims=shape, raw_data=bytes(raw)))
        return np.frombuffer(raw, dtype.numpy).reshape(shape)
