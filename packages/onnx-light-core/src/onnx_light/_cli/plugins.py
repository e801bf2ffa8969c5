"""onnx-light plugins"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

from .. import __version__
from .._base.errors import OnnxLightError, OnnxLightWarning, describe
from .._contract.libraries import BUILTIN
from .._plugins.discovery import GLOBAL_GROUP, SESSION_GROUP, plugins
from .._plugins.library import Library
from .._show.blocks import Column, Table, number
from . import display

_COLUMNS = {
    "name": Column("Name"),
    "package": Column("Package", is_optional=True),
    "version": Column("Version"),
    "scope": Column("Scope"),
    "priority": number("Priority"),
    "kernels": number("Kernels"),
    "schemas": Column("Schemas", is_number=True, is_optional=True),
    "rewrites": number("Rewrites"),
    "status": Column("Status"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    display.add_json_argument(parser)


def _entry(name: str, group: str, found: Library | None, error: str | None = None) -> dict[str, Any]:
    point = plugins().entry_points.get(group, {}).get(name)
    package = point.package if point else None
    core = ("onnx-light-core", __version__) if found and name == BUILTIN else (None, None)
    return {
        "name": name,
        "package": package.field("Name") if package else core[0],
        "version": package.field("Version") if package else core[1],
        "scope": {GLOBAL_GROUP: "global", SESSION_GROUP: "session"}.get(group),
        "priority": found.priority if found and found.name != BUILTIN else None,
        "kernels": len(list(found.kernels)) if found else None,
        "schemas": len(list(found.schemas)) if found else None,
        "rewrites": len(found.rewrites) if found else None,
        "status": "loaded" if found else "failed" if error else "disabled",
        "error": error,
    }


def _entries() -> Iterator[dict[str, Any]]:
    """The plugins that every session has come first, in order of preference."""
    state = plugins()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OnnxLightWarning)  # The table tells of failures.
        active = state.active()
    yield from (_entry(library.name, GLOBAL_GROUP, library) for library in active)
    for name in state.entry_points[SESSION_GROUP]:
        try:
            yield _entry(name, SESSION_GROUP, None if name in state.disabled else state.optional(name))
        except OnnxLightError as error:
            yield _entry(name, SESSION_GROUP, None, describe(error.__cause__ or error))
    for name in state.entry_points[GLOBAL_GROUP]:
        if name in state.failures or name in state.disabled:
            yield _entry(name, GLOBAL_GROUP, None, state.failures.get(name))
    yield from (_entry(name, "", None, cause) for name, cause in state.unusable)


def main(arguments: argparse.Namespace) -> None:
    entries = list(_entries())
    if arguments.json:
        display.print_sorted_json({"plugins": entries})
        return
    table = Table("", _COLUMNS.values(), ([entry[field] for field in _COLUMNS] for entry in entries))
    failures = (
        f"{entry['name']} failed: {' '.join(entry['error'].split())}" for entry in entries if entry["error"]
    )
    display.show([table, *failures])
