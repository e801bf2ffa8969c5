"""Pauses Python's garbage collector while a plan is made."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Free-threaded Python has no young generation, so each collection there walks through the whole process.
_HAS_YOUNG_GENERATION = "free-threading" not in sys.version

_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive; scanning them again and again frees nothing."""
    global _paused
    if not gc.isenabled():  # The user has paused it, or another thread that builds.
        yield
        return
    _paused = True
    try:
        gc.disable()
        yield
        if _HAS_YOUNG_GENERATION:
            gc.collect(0)  # The nodes that rewrites dropped or never used may hold weights.
    finally:
        _resume_collector()


def _resume_collector() -> None:
    global _paused
    if _paused:
        _paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # The thread that paused it is not in the child.
    os.register_at_fork(after_in_child=_resume_collector)
