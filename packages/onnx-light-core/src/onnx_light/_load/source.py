"""Where a model comes from. A session keeps this, and reads it again for each further plan."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from .._base.errors import InputError, ModelError
from .._base.mapped import MappedFile, Snapshot
from .._graph import ValueType
from .external import ExternalFiles
from .lookalikes import lookalike
from .text import is_text, parse_text
from .wire import serialize, split_weights

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | Source"


class Source:
    def __init__(self, model: ModelLike) -> None:
        self.path: Path | None = None
        self.input_types: Mapping[str, ValueType] = {}
        """They replace the declared ones."""
        self._data: bytes | MappedFile
        self._file: Snapshot | None = None
        if isinstance(model, onnx.ModelProto):
            try:
                self._data = serialize(model)
            except (ValueError, EncodeError):
                raise ModelError(
                    "the model is too large for protobuf even without its initializers; "
                    "save it with external data and open it by its path"
                ) from None
        elif isinstance(model, bytes | bytearray | memoryview):
            self._data = bytes(model)
        elif isinstance(model, str | os.PathLike):
            self.path = Path(os.fsdecode(model)).absolute()
            try:
                self._file = Snapshot(self.path, borrowed=True)
            except (OSError, ValueError) as error:
                raise ModelError(f"{model}: {getattr(error, 'strerror', None) or error}") from None
            self._data = self._file.data
        else:
            raise InputError(f"expected a path, bytes or an onnx.ModelProto, got {type(model).__name__}")
        self.external = ExternalFiles(self.path)

    @classmethod
    def of(cls, model: ModelLike) -> Source:
        return model if isinstance(model, Source) else cls(model)

    def with_input_types(self, types: Mapping[str, ValueType]) -> Source:
        other = copy.copy(self)
        other.input_types = types
        return other

    def holds(self, owner: object) -> bool:
        """Whether this is the model's data or one of its mapped files, which last as long as the source."""
        return owner is self._data or isinstance(owner, MappedFile)

    def __str__(self) -> str:
        return str(self.path or "the model")

    def parse(self) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
        """The model, and the data of its large initializers by index."""
        if self._file and self._file.overwritten():
            raise ModelError("the file has changed since the session was made; make a new session")
        if not len(self._data):
            raise ModelError("it is empty")
        try:
            light, weights = split_weights(memoryview(self._data))
            return onnx.ModelProto.FromString(light), weights
        except (ValueError, IndexError, DecodeError) as error:
            too_deep = "depth" in str(error).lower()
        head, suffix = self._data[:4096], self.path.suffix if self.path else ""
        if kind := lookalike(head):
            raise ModelError(f"it is {kind}")
        if is_text(head, suffix):
            return parse_text(self._data[:], suffix), {}
        if too_deep:
            raise ModelError("its subgraphs or types are nested deeper than protobuf reads")
        raise ModelError("it is not an ONNX model, or it is cut short")
