"""The files of a model's external data."""

from __future__ import annotations

import os
from pathlib import Path

from .._base.mapped import Snapshot
from .lookalikes import lookalike

_MOST_MAPPED = 256  # each mapping holds a file descriptor, and some models have a file for every tensor


class ExternalFiles:
    """They stay open, so that every plan of a session has the same weights."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._files: dict[str, Snapshot] = {}
        self._mapped = 0

    def read(self, location: str, offset: int, length: int) -> memoryview:
        """Raises ValueError."""
        if location not in self._files:
            self._files[location] = self._open(location)
        file = self._files[location]
        if file.overwritten():
            raise ValueError(f"{location!r} has changed since the session was made; make a new session")
        data = memoryview(file.data)
        end = offset + length
        if not 0 <= offset <= end <= len(data):
            raise ValueError(f"it needs bytes {offset} to {end} of {location!r}, which has {len(data)}")
        return data[offset:end]

    def _open(self, location: str) -> Snapshot:
        if self._model_path is None:
            raise ValueError(f"its data is in the file {location!r}: open the model by its path")
        if not isinstance(location, str) or not location:
            raise ValueError("its external data has no location")
        path = self._model_path.parent / location
        target = Path(os.path.realpath(path))
        leaves = os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
        if leaves or not any(target.is_relative_to(folder) for folder in _own_folders(self._model_path)):
            raise ValueError(f"its external data {location!r} is outside the model's folder")
        try:
            if not target.is_file():
                raise ValueError(f"its external data file {str(path)!r} is missing")
            file = Snapshot(target, borrowed=False, mapped=self._mapped < _MOST_MAPPED)
        except OSError as error:
            raise ValueError(f"cannot read its external data file {str(path)!r}: {error.strerror}") from None
        if file.data[:19] == b"version https://git":
            raise ValueError(f"its external data file {str(path)!r} is {lookalike(file.data[:64])}")
        self._mapped += not isinstance(file.data, bytes)
        return file


def _own_folders(model_path: Path) -> list[Path]:
    """Where a link beside the model may lead."""
    folder = model_path.parent.resolve()
    folders = [folder, model_path.resolve().parent]
    # In the Hugging Face cache, CACHE/models--NAME/snapshots/ holds only links. They lead to the
    # repository's blobs, and from there perhaps to those that the whole cache shares.
    for above in folder.parents:
        if above.name == "snapshots" and "--" in above.parent.name:
            folders += above.parent / "blobs", above.parent.parent / "blobs"
    return folders
