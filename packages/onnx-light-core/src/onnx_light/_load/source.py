"""Where a model comes from. A session keeps this, and reads it again for each further plan."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from .._errors import InputError, ModelError
from .._graph import ValueType
from .._mapped import MappedFile, file_identity
from .wire import split_weights

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | Source"


class Source:
    def __init__(self, model: ModelLike) -> None:
        self.path: Path | None = None
        self.input_types: Mapping[str, ValueType] = {}
        """They replace the declared ones."""
        self._data: bytes | MappedFile
        if isinstance(model, onnx.ModelProto):
            self._data = model.SerializeToString()
        elif isinstance(model, bytes | bytearray | memoryview):
            self._data = bytes(model)
        elif isinstance(model, str | os.PathLike):
            self.path = Path(model).absolute()
            self._identity = file_identity(self.path)
            try:
                self._data = MappedFile.open(self.path, borrowed=True) if self.path.stat().st_size else b""
            except (OSError, ValueError) as error:
                raise ModelError(f"{model}: {getattr(error, 'strerror', None) or error}") from None
        else:
            raise InputError(f"expected a path, bytes or an onnx.ModelProto, got {type(model).__name__}")

    @classmethod
    def of(cls, model: ModelLike) -> Source:
        return model if isinstance(model, Source) else cls(model)

    def with_input_types(self, types: Mapping[str, ValueType]) -> Source:
        other = copy.copy(self)
        other.input_types = types
        return other

    def __str__(self) -> str:
        return str(self.path or "the model")

    def parse(self) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
        """The model, and the data of its large initializers by index."""
        # A file that was removed or replaced lives on in the mapping; one that was written over does not.
        now = self.path and file_identity(self.path)
        if now and self._identity and now[0] == self._identity[0] and now != self._identity:
            raise ModelError("the file has changed since the session was made; make a new session")
        if not len(self._data):
            raise ModelError("it is empty")
        try:
            light, weights = split_weights(memoryview(self._data))
            return onnx.ModelProto.FromString(light), weights
        except (ValueError, IndexError, DecodeError):
            raise ModelError("it is not an ONNX model, or it is cut short") from None
