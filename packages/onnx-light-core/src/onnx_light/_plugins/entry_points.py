"""Reads the entry points of the installed packages.

Importing `importlib.metadata` takes longer than loading a small model, so plain folders are read directly.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

_FILE = "entry_points.txt"
GROUP_PREFIX = "onnx_light."


class EntryPoint(NamedTuple):
    group: str
    name: str
    value: str
    """It has the form `module` or `module:attribute`, perhaps followed by extras in brackets."""
    package: Package

    @property
    def module(self) -> str:
        return self.value.partition("[")[0].partition(":")[0].strip()

    def load(self) -> Any:
        attributes = self.value.partition("[")[0].partition(":")[2].strip()
        module = importlib.import_module(self.module)
        return functools.reduce(getattr, filter(None, attributes.split(".")), module)


class Package(NamedTuple):
    name: str
    """In lower case, with hyphens."""
    read_text: Callable[[str], str | None]
    """Returns a file of its metadata, or None if there is none."""

    def field(self, name: str) -> str | None:
        import email

        return email.message_from_string(self.read_text("METADATA") or self.read_text("PKG-INFO") or "")[name]

    def has_plugins(self) -> bool:
        try:
            return f"[{GROUP_PREFIX}" in (self.read_text(_FILE) or "")
        except (OSError, ValueError):  # One package's damaged metadata must not stop the import.
            return False

    def entry_points(self) -> Iterator[EntryPoint]:
        group = ""
        for line in map(str.strip, (self.read_text(_FILE) or "").splitlines()):
            if line.startswith("[") and line.endswith("]"):
                group = line[1:-1]
            elif line and not line.startswith(("#", ";")) and group.startswith(GROUP_PREFIX):
                name, equals, value = line.partition("=")
                if not equals:
                    raise ValueError(f"expected NAME = MODULE, got {line!r}")
                yield EntryPoint(group, name.strip(), value.strip(), self)


def normalized(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def _read_text(folder: str, name: str) -> str | None:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read().decode()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _packages_in(folder: str) -> Iterator[Package]:
    for child in os.listdir(folder):
        stem, suffix = os.path.splitext(child)
        if suffix.lower() in (".dist-info", ".egg-info"):
            read_text = functools.partial(_read_text, os.path.join(os.path.abspath(folder), child))
            yield Package(normalized(stem.partition("-")[0]), read_text)


def _packages_by_importlib() -> Iterator[Package]:
    from importlib import metadata

    for found in metadata.distributions():
        package = Package("", found.read_text)
        if package.has_plugins():
            yield package._replace(name=normalized(package.field("Name") or ""))


def _has_other_finders() -> bool:
    """Bundlers add such finders. The backport of `importlib.metadata` adds one that only reads the path."""
    return any(
        hasattr(finder, "find_distributions")
        and finder is not PathFinder
        and not type(finder).__module__.endswith("importlib_metadata")
        for finder in sys.meta_path
    )


def packages_with_plugins() -> Iterator[Package]:
    """Yields them in the order of `sys.path`."""
    entries = [os.fspath(entry) or "." for entry in sys.path if isinstance(entry, str | Path)]
    if _has_other_finders() or any(os.path.isfile(entry) or entry.endswith(".egg") for entry in entries):
        yield from _packages_by_importlib()
        return
    for entry in entries:
        try:
            yield from filter(Package.has_plugins, _packages_in(entry))
        except OSError:  # The path may name folders that are missing or closed.
            continue
