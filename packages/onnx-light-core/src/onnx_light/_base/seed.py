"""The process's seed, for the random nodes that have none of their own."""

from __future__ import annotations

import operator

from .errors import InputError

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random operators of every later session draw the same values from one process to the next."""
    global _seed
    if not hasattr(seed, "__index__"):
        raise InputError(f"the seed must be a whole number, not {seed!r}")
    _seed = operator.index(seed) % 2**64  # NumPy takes no negative one.


def process_seed() -> int | None:
    return _seed
