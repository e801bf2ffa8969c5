"""Models named `hf://owner/repo/file.onnx`."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from .._base.errors import InputError, ModelError, OnnxLightError, describe

_SCHEME = "hf://"
_ADDRESS = re.compile(r"(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+)")


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and "\\" not in path and ".." not in path.split("/")


def _download(address: str, repo: str, file: str, revision: str | None) -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise OnnxLightError(f"{address} needs the extra `hub`: pip install huggingface_hub") from None
    try:
        return str(hf_hub_download(repo, file, revision=revision))
    except Exception as error:  # It raises its own kinds, and those of whichever HTTP client it uses.
        raise ModelError(f"{address}: cannot fetch {file}: {describe(error)}") from error


def local_model(model: Any) -> Any:
    """Downloads such a model and its external data, and returns its path. Others are returned as they are."""
    if not (isinstance(model, str) and model.startswith(_SCHEME)):
        return model
    from . import Source
    from .external_files import external_files

    match = _ADDRESS.fullmatch(model.removeprefix(_SCHEME))
    if not match or not _stays_inside(match["file"]):
        raise InputError(f"expected hf://OWNER/REPO[@REVISION]/FILE, got {model!r}")
    repo, file = match["repo"], posixpath.normpath(match["file"])
    path = _download(model, repo, file, match["revision"])
    try:
        locations = external_files(Source(path).parse()[0])
    except ModelError as error:
        raise ModelError(f"{model}: {error}") from None
    # The cache's folder is named after the commit. Weights must come from it even if the branch has moved.
    commit = path.replace("\\", "/").removesuffix(f"/{file}").rpartition("/")[2]
    for location in locations:
        if not _stays_inside(location):
            raise ModelError(f"{model}: its external data {location!r} is outside the model's folder")
        _download(model, repo, posixpath.normpath(posixpath.join(posixpath.dirname(file), location)), commit)
    return path
