"""Finds the model that a user names: a file, a folder with one model, or a name on the Hugging Face Hub."""

from __future__ import annotations

import os
from pathlib import Path

from .source import HUB_SCHEME, ModelLike, Source


def open_source(model: ModelLike, external_folder: Path | None = None) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, str) and model.startswith(HUB_SCHEME):
        from . import hub

        model = hub.download(model)
    elif isinstance(model, str | os.PathLike) and os.path.isdir(model):
        from .folders import only_model

        folder = Path(os.fsdecode(model))
        files = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()]
        model = folder / only_model([path.relative_to(folder).as_posix() for path in files], str(folder))
    return Source(model, external_folder)
