"""TensorProto to NumPy, without a copy where the data is raw."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from .._dtypes import Array, DType
from .._errors import ModelError
from .._mapped import MappedFile

_PACKED = {
    DType.UINT4,
    DType.INT4,
    DType.FLOAT4E2M1,
    DType.UINT2,
    DType.INT2,
    DType.FLOAT6E2M3,
    DType.FLOAT6E3M2,
}


class TensorReader:
    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._files: dict[str, memoryview] = {}

    def read(self, tensor: onnx.TensorProto, raw: memoryview | bytes | None = None) -> Array:
        try:
            return self._read(tensor, raw)
        except (ValueError, TypeError, KeyError, OverflowError, IndexError) as error:
            raise ModelError(f"tensor {tensor.name!r}: {error}") from None

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        try:
            shape = tuple(sparse.dims)
            array = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
            if indices.size and indices.min() < 0:
                raise ValueError("an index is negative")
            array.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = (
                values
            )
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            raise ModelError(f"sparse tensor {sparse.values.name!r}: {error}") from None
        return array

    def _read(self, tensor: onnx.TensorProto, raw: memoryview | bytes | None) -> Array:
        dtype, shape = DType(tensor.data_type), tuple(tensor.dims)
        if any(dim < 0 for dim in shape):
            raise ValueError(f"its shape {list(shape)} has a negative dimension")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(
                tensor, None if dtype in _PACKED else math.prod(shape) * dtype.numpy.itemsize
            )
        elif raw is None and tensor.HasField("raw_data"):
            raw = tensor.raw_data
        if raw is None or dtype == DType.STRING:
            return numpy_helper.to_array(tensor)
        if dtype in _PACKED:
            return numpy_helper.to_array(onnx.TensorProto(data_type=dtype, dims=shape, raw_data=bytes(raw)))
        if len(raw) != (needed := math.prod(shape) * dtype.numpy.itemsize):
            raise ValueError(f"{dtype.name}{list(shape)} needs {needed} bytes, but it has {len(raw)}")
        return np.frombuffer(raw, dtype.numpy).reshape(shape)

    def _external(self, tensor: onnx.TensorProto, usual_length: int | None) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._map(location)
        data, offset = self._files[location], int(entries.get("offset", 0))
        length = int(entries.get("length", len(data) - offset if usual_length is None else usual_length))
        if offset < 0 or length < 0 or offset + length > len(data):
            raise ValueError(
                f"it needs bytes {offset} to {offset + length} of {location!r}, which has {len(data)}"
            )
        return data[offset : offset + length]

    def _map(self, location: str) -> memoryview:
        if self._model_path is None:
            raise ValueError(f"its data is in the file {location!r}: open the model by its path")
        path = self._model_path.parent / location
        # In the Hugging Face cache the model and its data are both links into one other folder.
        allowed = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
        if not location or not any(path.resolve().is_relative_to(folder) for folder in allowed):
            raise ValueError(f"its external data {location!r} is outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its external data file {str(path)!r} is missing")
        try:
            return memoryview(MappedFile.open(path, borrowed=False) if path.stat().st_size else b"")
        except OSError as error:
            raise ValueError(f"cannot read its external data file {str(path)!r}: {error.strerror}") from None
