"""Where a model comes from. A session keeps this, and reads it again for each further plan."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from .._base.errors import InputError, InvalidProtobuf, ModelError, NoSuchFile
from .._base.snapshot import Snapshot
from .._graph import ValueType
from .._native import MappedFile
from .external import ExternalFiles
from .external_files import external_files
from .lookalikes import lookalike
from .overrides import Overrides
from .text import is_text, parse_text
from .wire import serialize, split_weights

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | Source"

_HEAD = 4096  # This many bytes tell what kind of file it is.


class Source:
    """A model's bytes and its external data. Read either only inside `with source.reading()`."""

    def __init__(self, model: ModelLike, external_folder: Path | None = None) -> None:
        self.path: Path | None = None
        self.input_types: Mapping[str, ValueType] = {}
        """They replace the declared ones."""
        self._overrides = Overrides()
        self._file: Snapshot | None = None
        if isinstance(model, onnx.ModelProto):
            try:
                self.data = memoryview(serialize(model))
            except (ValueError, EncodeError):
                raise ModelError(
                    "the model is too large for protobuf even without its initializers; "
                    "save it with external data and open it by its path"
                ) from None
        elif isinstance(model, bytes | bytearray | memoryview):
            self.data = memoryview(bytes(model))
        elif isinstance(model, str | os.PathLike):
            self.path = Path(os.fsdecode(model)).absolute()
            try:
                self._file = Snapshot(self.path)
            except (FileNotFoundError, NotADirectoryError) as error:
                raise NoSuchFile(f"{model}: {error.strerror}") from None
            except (OSError, ValueError) as error:
                raise ModelError(f"{model}: {getattr(error, 'strerror', None) or error}") from None
            self.data = self._file.data
        else:
            raise InputError(f"expected a path, bytes or an onnx.ModelProto, got {type(model).__name__}")
        self.external_folder = external_folder
        self.external = ExternalFiles(self.path, external_folder)

    def with_input_types(self, types: Mapping[str, ValueType]) -> Source:
        other = copy.copy(self)
        other.input_types = types
        return other

    def with_overrides(self, overrides: Overrides) -> Source:
        other = copy.copy(self)
        other._overrides = overrides
        other.external = copy.copy(self.external)
        other.external.in_memory = overrides.files
        return other

    def paths(self) -> list[Path]:
        """Returns the model's file and those of its external data, which nothing may write over."""
        paths = [self.path] if self.path else []
        if self.external.folder:
            with self.reading():
                paths += [self.external.folder / location for location in external_files(self._parse()[0])]
        return paths

    def holds(self, owner: object) -> bool:
        """Returns whether this is the model's data or a mapped file, which last as long as the source."""
        return owner is self.data.obj or isinstance(owner, MappedFile)

    def __str__(self) -> str:
        return str(self.path or "the model")

    def _files(self) -> list[Snapshot]:
        external = list(self.external.opened.values())
        return [self._file, *external] if self._file else external

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raises ModelError unless the files hold what they first did, all through the block.

        That error takes the place of any other, which was probably caused by the change.
        """
        watches = {file: file.watch() for file in self._files()}

        def check() -> None:
            for file in self._files():
                if not (watches.get(file) or file.watch()).unchanged():
                    name = "the file" if file is self._file else f"its external data file {str(file.path)!r}"
                    raise ModelError(
                        f"{name} has changed since the session was made, or while it was being made; "
                        "make a new session"
                    ) from None

        if any(watch.failed for watch in watches.values()):
            check()
        try:
            yield
        except Exception:
            check()
            raise
        check()

    def contents(self) -> bytes:
        """Returns the model's own bytes, without its external data."""
        if isinstance(self.data.obj, bytes):
            return self.data.obj
        with self.reading():
            return bytes(self.data)

    def parse(self) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
        """Returns the model, and the data of its large initializers by index."""
        model, weights = self._parse()
        self._overrides.apply(model, weights)
        return model, weights

    def _parse(self) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
        if not self.data:
            raise InvalidProtobuf("it is empty")
        try:
            light, weights = split_weights(self.data)
            return onnx.ModelProto.FromString(light), weights
        except (ValueError, IndexError, DecodeError) as error:
            too_deep = "depth" in str(error).lower()
        head = bytes(self.data[:_HEAD])
        suffix = self.path.suffix if self.path else ""
        if kind := lookalike(head):
            raise InvalidProtobuf(f"it is {kind}")
        if is_text(head, suffix):
            try:
                return parse_text(bytes(self.data), suffix), {}
            except ModelError as error:
                raise InvalidProtobuf(*error.args) from None
        if too_deep:
            raise InvalidProtobuf("its subgraphs or types are nested deeper than protobuf reads")
        raise InvalidProtobuf("it is not an ONNX model, or it is cut short")
