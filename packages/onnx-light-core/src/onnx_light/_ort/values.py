"""OrtValue: a value in the form that onnxruntime's bindings take and give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .._base.dtypes import PACKED_BITS, Array, DType, dense, to_dtype
from .._base.errors import UsageError
from . import dlpack
from .devices import OrtMemoryInfo, require_cpu


def element_dtype(element_type: Any) -> DType:
    """Takes ONNX's number for a type of numbers, or anything that NumPy takes as a dtype."""
    try:
        # To NumPy, the name "float" means 64 bits.
        dtype = to_dtype(element_type if isinstance(element_type, int | None) else np.dtype(element_type))
    except (ValueError, TypeError):
        dtype = DType.UNDEFINED
    if dtype in (DType.UNDEFINED, DType.STRING):
        raise UsageError(f"expected a NumPy or ONNX type of numbers, got {element_type!r}")
    return dtype


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
        raise UsageError(f"a shape holds whole numbers from 0 up, and this one is {shape!r}")
    return tuple(map(int, shape))


def _stored_bytes(dtype: DType, count: int) -> int:
    return math.ceil(count * PACKED_BITS.get(dtype, 8 * dtype.numpy.itemsize) / 8)


class OrtValue:
    """A tensor, sequence or map. A tensor shares its memory with the contiguous array it is made from."""

    def __init__(self, contents: Any, type_name: str = "") -> None:
        """Make one with the class methods. `type_name` is for what is no tensor."""
        if isinstance(contents, OrtValue):
            contents, type_name = contents.contents, contents._type_name
        self.contents: Any = contents
        """It is what `InferenceSession.run` would take or return."""
        self._type_name = type_name

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray | np.generic):
            raise UsageError(f"an OrtValue is made from a NumPy array, not from a {type(numpy_obj).__name__}")
        if not DType.of(numpy_obj.dtype):
            raise UsageError(f"ONNX has no element type for {numpy_obj.dtype}")
        return cls(dense(np.asarray(numpy_obj)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> Self:
        """Reads the array's bytes as another type. Elements narrower than a byte are unpacked into a copy."""
        dtype, array = element_dtype(onnx_element_type), cls.ortvalue_from_numpy(data).numpy()
        if array.itemsize != dtype.numpy.itemsize or DType.of(array.dtype) == DType.STRING:
            raise UsageError(f"an array of {array.dtype} cannot be read as {dtype.name}")
        if dtype not in PACKED_BITS or array.dtype == dtype.numpy:
            return cls(array.view(dtype.numpy))
        from onnx import TensorProto, numpy_helper

        packed = array.tobytes()[: _stored_bytes(dtype, array.size)]
        return cls(numpy_helper.to_array(TensorProto(data_type=dtype, dims=array.shape, raw_data=packed)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        require_cpu(device_type)
        return cls(np.zeros(checked_shape(shape), element_dtype(element_type).numpy))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False) -> Self:
        """Takes an object with `__dlpack__`, or a capsule."""
        try:
            array = np.from_dlpack(data if hasattr(data, "__dlpack__") else dlpack.Capsule(data))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise UsageError(f"cannot take a {type(data).__name__} through DLPack: {error}") from None
        if is_bool_tensor:
            return cls.ortvalue_from_numpy_with_onnx_type(array, DType.BOOL)
        return cls.ortvalue_from_numpy(array)

    def _get_c_value(self) -> Self:
        """Libraries reach for the native object inside onnxruntime's class. Here the two are one."""
        return self

    _ortvalue = property(_get_c_value)

    def numpy(self) -> Array:
        """Returns the tensor itself, not a copy."""
        if not self.is_tensor():
            raise UsageError(f"the OrtValue holds {self._type_name or 'nothing'}, and a tensor is needed")
        return self.contents

    def has_value(self) -> bool:
        return self.contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self.contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.contents, list) and all(isinstance(item, np.ndarray) for item in self.contents)

    def is_sparse_tensor(self) -> bool:
        return False

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return int(DType.of(self.numpy().dtype))

    def data_type(self) -> str:
        """Returns a name such as `tensor(float)`."""
        return f"tensor({DType(self.element_type()).name.lower()})" if self.is_tensor() else self._type_name

    def tensor_size_in_bytes(self) -> int:
        return _stored_bytes(DType(self.element_type()), self.numpy().size)

    def data_ptr(self) -> int:
        if self.element_type() in (DType.STRING, *PACKED_BITS):
            raise UsageError(f"a {self.data_type()} is not laid out as in onnxruntime: use numpy()")
        return int(self.numpy().ctypes.data)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrites the tensor with one that has the same type and number of elements."""
        new = data if isinstance(data, OrtValue) else self.ortvalue_from_numpy(data)
        target, source = self.numpy(), new.numpy()
        if new.element_type() != self.element_type() or source.size != target.size:
            raise UsageError(f"{self!r} cannot be updated from {new!r}")
        if not target.flags.writeable:
            raise UsageError(f"{self!r} cannot be updated, since its array is read-only")
        np.copyto(target, source.reshape(target.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU_DEVICE

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __repr__(self) -> str:
        return f"OrtValue({self.data_type()}{self.shape() if self.is_tensor() else ''})"


class OrtValueVector(list[OrtValue]):
    """The list of onnxruntime's native module."""

    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        """Takes an OrtValue or a DLPack capsule."""
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, size: int) -> None:
        """Has no effect: a list grows by itself."""

    def shrink_to_fit(self) -> None:
        """Has no effect: a list shrinks by itself."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return capsules if to_tensor is None else list(map(to_tensor, capsules))


def contents_of(name: str, value: OrtValue) -> Any:
    if not isinstance(value, OrtValue):
        raise UsageError(f"{name!r} must be given an OrtValue, not a {type(value).__name__}")
    return value.contents


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise UsageError(f"there are {len(src)} tensors to copy and {len(dst)} to receive them")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
