"""Converts between the names of element types, such as `tensor(float)`, and those of NumPy and torch."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from onnxruntime._missing import explain_missing

from onnx_light import DType, InferenceSession, InputError

_BY_NAME = {
    f"tensor({dtype.name.lower()})": dtype for dtype in DType if dtype not in (DType.UNDEFINED, DType.STRING)
}


def _types(session: InferenceSession) -> dict[str, str]:
    return {entry.name: entry.type for entry in (*session.get_inputs(), *session.get_outputs())}


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _BY_NAME:
            raise InputError(f"{ort_type} is not a tensor of numbers")
        return int(_BY_NAME[ort_type])

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return DType(TypeHelper.ort_type_to_onnx_type(ort_type)).numpy.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        """torch names its types as NumPy and ml_dtypes do."""
        torch, name = importlib.import_module("torch"), np.dtype(numpy_type).name
        if not isinstance(getattr(torch, name, None), torch.dtype):
            raise InputError(f"torch has no type for {name}")
        return getattr(torch, name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        for dtype in _BY_NAME.values():
            if str(torch_type) == f"torch.{dtype.numpy.name}":
                return dtype.numpy.type
        raise InputError(f"ONNX has no type for {torch_type}")

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        if name not in _types(ort_session):
            raise InputError(f"the model has no input or output {name!r}")
        return _types(ort_session)[name]

    get_output_type = get_input_type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(kind) for name, kind in _types(ort_session).items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_numpy_type(kind) for name, kind in _types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(kind) for name, kind in _types(ort_session).items()}


__path__: list[str] = []  # Only for a package does a failing `from` import ask the finders.
__getattr__ = explain_missing(__name__)
