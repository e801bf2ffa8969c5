"""onnx-light plan-cache"""

from __future__ import annotations

import argparse
import os
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._cache.entry import model_of
from .._cache.folder import StoredFile, size_limit, stored_files
from .._session.settings import PLAN_CACHE_VARIABLE, cache_folder
from .._show.blocks import Block, Name, Table, number
from .._show.words import count
from . import display

_MEGABYTE = 1e6


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help=f"default: {PLAN_CACHE_VARIABLE}")
    parser.add_argument("--clear", action="store_true", help="remove all entries; running sessions go on")
    display.add_json_argument(parser)


def _describe(file: StoredFile) -> dict[str, Any]:
    return {
        "file": file.path.name,
        "bytes": file.size,
        "last_used": datetime.fromtimestamp(file.last_used).isoformat(" ", "seconds"),
        "model": None if file.is_draft else model_of(file.path),
    }


def main(arguments: argparse.Namespace) -> None:
    given = arguments.folder or os.environ.get(PLAN_CACHE_VARIABLE)
    if not given:
        arguments.parser.error(f"name the folder, or set {PLAN_CACHE_VARIABLE}")
    folder, limit = Path(cache_folder(given)), size_limit()
    try:
        files = stored_files(folder) if folder.exists() else []
        entries = list(map(_describe, files))
        for file in files if arguments.clear else ():
            file.path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
    if arguments.json:
        display.print_sorted_json(
            {"folder": str(folder), "limit": limit, "removed" if arguments.clear else "entries": entries}
        )
        return
    summary = f"{count(len(files), 'file')} of {sum(file.size for file in files) / _MEGABYTE:.1f} MB"
    if arguments.clear:
        display.say(f"Removed {summary} from {folder}.")
        return
    blocks: list[Block] = [f"{folder} holds {summary}. Its limit is {limit / _MEGABYTE:g} MB."]
    if entries:
        rows = (
            (
                Name(entry["model"] or "(unfinished or damaged)"),
                f"{entry['bytes'] / _MEGABYTE:.1f}",
                entry["last_used"],
            )
            for entry in entries
        )
        blocks.append(Table("Plans", ["Model", number("MB"), number("Last used")], rows))
    display.show(blocks)
