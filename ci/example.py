"""Prints an example from the manual, so that a script can run it as it is typed.

    python ci/example.py PAGE NAME

A code block gets its name from a line `<!-- example: NAME -->` just above it. tests/test_manual.py runs the
blocks that have no name.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_BLOCK = re.compile(r"^(?:<!-- example: ([\w-]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    name: str
    language: str
    text: str


def blocks(page: str) -> list[Block]:
    """Returns the code blocks of a page, whose path starts at the repository's root."""
    return [Block(*found) for found in _BLOCK.findall((ROOT / page).read_text("utf-8"))]


def example(page: str, name: str) -> str:
    (text,) = (block.text for block in blocks(page) if block.name == name)
    return text


if __name__ == "__main__":
    sys.stdout.write(example(*sys.argv[1:]))
