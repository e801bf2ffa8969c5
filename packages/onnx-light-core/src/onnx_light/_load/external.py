"""The files of a model's external data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from .._base.snapshot import Snapshot

_LFS_POINTER = b"version https://git"


class ExternalFiles:
    """Each is opened once, so that every plan of a session has the same weights.

    They lie in `folder` if that is given, and else beside the model.
    """

    def __init__(self, model_path: Path | None, folder: Path | None = None) -> None:
        self._model_path = None if folder else model_path
        self.folder = folder or (model_path and model_path.parent)
        self.opened: dict[str, Snapshot] = {}
        """By location, as the model spells it."""
        self.in_memory: Mapping[str, bytes] = {}
        """These stand for the files at their locations."""

    def read(self, location: str, offset: int, length: int) -> memoryview:
        """Raises ValueError."""
        if location in self.in_memory:
            data = memoryview(self.in_memory[location])
        else:
            if location not in self.opened:
                self.opened[location] = self._open(location)
            data = self.opened[location].data
        end = offset + length
        if not 0 <= offset <= end <= len(data):
            raise ValueError(f"it needs bytes {offset} to {end} of {location!r}, which has {len(data)}")
        return data[offset:end]

    def _open(self, location: str) -> Snapshot:
        if self.folder is None:
            raise ValueError(f"its data is in the file {location!r}: open the model by its path")
        if not isinstance(location, str) or not location:
            raise ValueError("its external data has no location")
        path = self.folder / location
        target = Path(os.path.realpath(path))
        leaves = os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
        allowed = _link_targets(self.folder, self._model_path)
        if leaves or not any(target.is_relative_to(folder) for folder in allowed):
            raise ValueError(f"its external data {location!r} is outside the model's folder")
        try:
            if not target.is_file():
                raise ValueError(f"its external data file {str(path)!r} is missing")
            file = Snapshot(target)
        except OSError as error:
            raise ValueError(f"cannot read its external data file {str(path)!r}: {error.strerror}") from None
        if file.data[: len(_LFS_POINTER)] == _LFS_POINTER:
            from .lookalikes import lookalike

            raise ValueError(f"its external data file {str(path)!r} is {lookalike(bytes(file.data[:64]))}")
        return file


def _link_targets(folder: Path, model_path: Path | None) -> list[Path]:
    """Returns the folders to which a symbolic link in the folder of the data may lead."""
    folder = folder.resolve()
    folders = [folder, model_path.resolve().parent] if model_path else [folder]
    # In the Hugging Face cache, CACHE/models--NAME/snapshots/ holds only links. They lead to the
    # repository's blobs, and from there perhaps to those that the whole cache shares.
    for above in folder.parents:
        if above.name == "snapshots" and "--" in above.parent.name:
            folders += above.parent / "blobs", above.parent.parent / "blobs"
    return folders
