"""Models named `hf://owner/repo/file.onnx`."""

from __future__ import annotations

import posixpath
import re
import urllib.parse
from typing import Any, NamedTuple

from .._base.errors import InputError, ModelError, NoSuchFile, OnnxLightError, describe
from .external_files import external_files
from .folders import only_model
from .source import HUB_SCHEME, Source

# This is the grammar of `huggingface_hub.parse_hf_uri`, to which a test holds it. That function is missing
# from the releases before 1.0, and transformers 4 installs beside no later one.
_ADDRESS = re.compile(
    r"""(?:(?P<kind>model|dataset|space)s/)?+
        (?P<repo>[^/@]+/[^/@]+)
        (?:@(?P<revision>refs/pr/\d+|refs/convert/[^/]+|[^/]+))?
        (?:/(?P<path>.*))?""",
    re.VERBOSE,
)


class Address(NamedTuple):
    kind: str
    repo: str
    revision: str | None
    path: str


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and "\\" not in path and ".." not in path.split("/")


def parse_address(name: str) -> Address:
    match = _ADDRESS.fullmatch(name.removeprefix(HUB_SCHEME))
    if not match or not _stays_inside(match["path"] or ""):
        raise InputError(f"expected hf://OWNER/REPO[@REVISION][/FILE], got {name!r}")
    revision = urllib.parse.unquote(match["revision"]) if match["revision"] else None
    return Address(match["kind"] or "model", match["repo"], revision, match["path"] or "")


def _ask(name: str, action: str, function: str, *arguments: str, **keywords: Any) -> Any:
    try:
        import huggingface_hub
    except ImportError:
        raise OnnxLightError(f"{name} needs the extra `hub`: pip install huggingface_hub") from None
    try:
        return getattr(huggingface_hub, function)(*arguments, **keywords)
    except Exception as error:  # It raises its own kinds, and those of whichever HTTP client it uses.
        raise NoSuchFile(f"{name}: cannot {action}: {describe(error)}") from error


def download(name: str) -> str:
    """Fetches the model and its external data into Hugging Face's cache, and returns the model's path."""
    kind, repo, revision, file = parse_address(name)
    where = {} if kind == "model" else {"repo_type": kind}

    def fetch(file: str, revision: str | None) -> str:
        return str(_ask(name, f"fetch {file}", "hf_hub_download", repo, file, revision=revision, **where))

    if not file or file.endswith("/"):
        listed = _ask(name, "list its files", "list_repo_files", repo, revision=revision, **where)
        file += only_model([other.removeprefix(file) for other in listed if other.startswith(file)], name)
    file = posixpath.normpath(file)
    path = fetch(file, revision)
    try:
        locations = external_files(Source(path).parse()[0])
    except ModelError as error:
        raise type(error)(f"{name}: {error}") from None
    # The cache's folder is named after the commit. Weights must come from it even if the branch has moved.
    commit = path.replace("\\", "/").removesuffix(f"/{file}").rpartition("/")[2]
    for location in locations:
        if not _stays_inside(location):
            raise ModelError(f"{name}: its external data {location!r} is outside the model's folder")
        fetch(posixpath.normpath(posixpath.join(posixpath.dirname(file), location)), commit)
    return path


def download_if_present(name: str) -> str | None:
    """Fetches one file into Hugging Face's cache and returns its path, or None if the repository lacks it."""
    kind, repo, revision, file = parse_address(name)
    where = {} if kind == "model" else {"repo_type": kind}
    try:
        return str(_ask(name, f"fetch {file}", "hf_hub_download", repo, file, revision=revision, **where))
    except NoSuchFile as error:
        from huggingface_hub.errors import EntryNotFoundError

        if isinstance(error.__cause__, EntryNotFoundError):
            return None
        raise
