"""Regular expressions in RE2's syntax, which ONNX specifies.

Python's own engine reads some patterns differently, and can take exponential time.
"""

from __future__ import annotations

from typing import Any


def compile_re2(pattern: str, *, longest_match: bool = False) -> Any:
    try:
        import re2
    except ImportError:
        raise ValueError(f"the pattern {pattern!r} needs the extra `regex`: pip install google-re2") from None

    options = re2.Options()
    options.longest_match = longest_match
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"cannot use pattern {pattern!r}: {error}") from None
