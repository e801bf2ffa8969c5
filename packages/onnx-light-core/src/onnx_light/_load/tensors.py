"""TensorProto to NumPy, without a copy where the data is raw."""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import numpy_helper

from .._base.dtypes import PACKED_BITS, Array, DType
from .._base.errors import ModelError
from .._limits import Limits
from .external import ExternalFiles

_LARGEST_EMPTY = 2**31  # NumPy loops over the other dimensions of an empty array, which could take hours.


class TensorReader:
    """It serves the building of one plan, whose sparse tensors share one limit."""

    def __init__(self, external: ExternalFiles, limits: Limits) -> None:
        self._external = external
        self._limits = limits
        self._sparse_bytes = 0

    def read(self, tensor: onnx.TensorProto, raw: memoryview | bytes | None = None) -> Array:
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

    def _read(self, tensor: onnx.TensorProto, raw: memoryview | bytes | None) -> Array:
        dtype, shape = DType(tensor.data_type), tuple(tensor.dims[:])
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape {list(shape)} has a negative dimension")
        if 0 in shape and math.prod(filter(None, shape)) >= _LARGEST_EMPTY:
            raise ValueError(f"its shape {list(shape)} is empty, yet too large")
        needed = (math.prod(shape) * PACKED_BITS.get(dtype, 8 * dtype.numpy.itemsize) + 7) // 8
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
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
            return numpy_helper.to_array(tensor)
        if len(raw) != needed:
            raise ValueError(f"{dtype.name}{list(shape)} needs {needed} bytes, but it has {len(raw)}")
        if dtype in PACKED_BITS:
            return numpy_helper.to_array(onnx.TensorProto(data_type=dtype, dims=shape, raw_data=bytes(raw)))
        return np.frombuffer(raw, dtype.numpy).reshape(shape)
