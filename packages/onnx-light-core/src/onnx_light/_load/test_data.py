"""ONNX's test data: one serialized value a `.pb` file, in a folder of input_0.pb, output_0.pb and so on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from .._base.errors import InputError
from .._graph import ValueType
from .external_files import tensors

_FORMS: dict[str, tuple[Any, Any]] = {
    "tensor": (onnx.TensorProto, numpy_helper.to_array),
    "seq": (onnx.SequenceProto, numpy_helper.to_list),
    "map": (onnx.MapProto, numpy_helper.to_dict),
    "optional": (onnx.OptionalProto, numpy_helper.to_optional),
}


def _parse(path: Path, kind: str) -> Any:
    try:
        return _FORMS.get(kind, _FORMS["tensor"])[0].FromString(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{path} is not a serialized ONNX {kind}, or it is cut short") from None


def read_value(path: Path, declared: ValueType) -> Any:
    """The file does not say what kind of value it holds, so the model must."""
    kind = declared.kind if declared.kind in _FORMS else "tensor"
    proto = _parse(path, kind)
    for tensor in tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(f"{path} keeps its data in another file, which is not read for inputs")
        if min(tensor.dims, default=0) < 0:
            raise InputError(f"{path} has the shape {list(tensor.dims)}, with a negative dimension")
    try:
        return _FORMS[kind][1](proto)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, MemoryError) as error:
        raise InputError(f"{path} is not a valid ONNX {kind}: {error}") from None


def _tensor_name(path: Path) -> str:
    try:
        return _parse(path, "tensor").name
    except InputError:  # It is another kind of value, or has a fault that reading it will report.
        return ""


def read_folder(folder: Path, inputs: Mapping[str, ValueType]) -> dict[str, Any]:
    """A file is for the input that its tensor is named after, or else for the input at its number."""
    numbered = [(re.fullmatch(r"input_([0-9]+)\.pb", path.name), path) for path in folder.glob("*.pb")]
    files = sorted((int(match[1]), path) for match, path in numbered if match)
    if not files:
        raise InputError(f"{folder} holds no input_0.pb: name a folder such as test_data_set_0")
    paths: dict[str, Path] = {}
    for number, path in files:
        if (name := _tensor_name(path)) not in inputs:
            if number >= len(inputs):
                raise InputError(f"{path} is for no input of the model, which has {list(inputs)}")
            name = list(inputs)[number]
        if paths.setdefault(name, path) != path:
            raise InputError(f"{paths[name]} and {path} are both for the input {name!r}")
    return {name: read_value(path, inputs[name]) for name, path in paths.items()}


def write_values(folder: Path, prefix: str, values: Mapping[str, Any]) -> None:
    for number, (name, value) in enumerate(values.items()):
        proto: Any
        if isinstance(value, np.ndarray):
            proto = numpy_helper.from_array(value, name)
        elif isinstance(value, list):
            proto = numpy_helper.from_list(value, name)
        elif isinstance(value, dict):
            proto = numpy_helper.from_dict(value, name)
        else:
            proto = numpy_helper.from_optional(value, name)
        (folder / f"{prefix}_{number}.pb").write_bytes(proto.SerializeToString())
