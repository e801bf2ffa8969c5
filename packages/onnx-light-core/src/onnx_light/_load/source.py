"""Where a model comes from. A session keeps this, and reads it again for each further plan."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

import xxhash

from .._base.errors import ModelError, NoSuchFile
from .._base.snapshot import Snapshot
from .._graph import ValueType
from .._native import MappedFile
from .external import ExternalFiles
from .overrides import Overrides

if TYPE_CHECKING:
    import onnx

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | Source"


HUB_SCHEME = "hf://"


class Source:
    """A model's bytes and its external data. Read either only inside `with source.reading()`."""

    def __init__(self, model: ModelLike, external_folder: Path | None = None) -> None:
        self.path: Path | None = None
        self.input_types: Mapping[str, ValueType] = {}
        """They replace the declared ones."""
        self.overrides = Overrides()
        self._file: Snapshot | None = None
        if isinstance(model, bytes | bytearray | memoryview):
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
            from .parsing import serialized

            self.data = memoryview(serialized(model))
        self.external_folder = external_folder
        self.external = ExternalFiles(self.path, external_folder)

    def with_input_types(self, types: Mapping[str, ValueType]) -> Source:
        other = copy.copy(self)
        other.input_types = types
        return other

    def with_overrides(self, overrides: Overrides) -> Source:
        other = copy.copy(self)
        other.overrides = overrides
        other.external = copy.copy(self.external)
        other.external.in_memory = overrides.files
        return other

    def paths(self) -> list[Path]:
        """Returns the model's file and those of its external data, which nothing may write over."""
        paths = [self.path] if self.path else []
        if self.external.folder:
            from .external_files import external_files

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
                    raise self._changed(file) from None

        if any(watch.failed for watch in watches.values()):
            check()
        try:
            yield
        except Exception:
            check()
            raise
        check()

    def digest(self) -> str:
        """Returns that of the model's own bytes, as they were when the file was opened."""
        return self._first_digest(self._file) if self._file else xxhash.xxh3_128_hexdigest(self.data)

    def external_digest(self, location: str) -> str:
        """Opens a file of external data, and returns the same for it. Raises ValueError if it cannot."""
        self.external.read(location, 0, 0)
        return self._first_digest(self.external.opened[location])

    def _first_digest(self, file: Snapshot) -> str:
        if file.mapping is None:
            return file.digest()
        if file.first_digest is None and not file.watch().unchanged():
            raise self._changed(file)
        return cast(str, file.first_digest)

    def _changed(self, file: Snapshot) -> ModelError:
        name = "the file" if file is self._file else f"its external data file {str(file.path)!r}"
        return ModelError(
            f"{name} has changed since the session was made, or while it was being made; make a new session"
        )

    def contents(self) -> bytes:
        """Returns the model's own bytes, without its external data."""
        if isinstance(self.data.obj, bytes):
            return self.data.obj
        with self.reading():
            return bytes(self.data)

    def parse(self) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
        """Returns the model, and the data of its large initializers by index."""
        model, weights = self._parse()
        self.overrides.apply(model, weights)
        return model, weights

    def _parse(self) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
        from .parsing import parse  # A plan from the cache needs no protobuf.

        return parse(self.data, self.path.suffix if self.path else "")
