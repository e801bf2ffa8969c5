"""Numbers, lists and names, as they stand in a sentence."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: object) -> str:
    """Names come from the model, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def duration(seconds: float) -> str:
    if seconds >= 1:
        amount, unit = seconds, "s"
    elif seconds >= 1e-3:
        amount, unit = seconds * 1e3, "ms"
    else:
        amount, unit = seconds * 1e6, "us"
    return f"{amount:.2f} {unit}" if amount < 10 else f"{amount:.1f} {unit}"


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
