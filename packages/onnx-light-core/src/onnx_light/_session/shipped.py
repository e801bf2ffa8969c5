"""Sends a session to a worker process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .engine import Engine
from .session import InferenceSession


@dataclass(frozen=True)
class Shipped:
    """A session on its way to another process: pickle this, and an `InferenceSession` is unpickled there."""

    engine: Engine
    threads: int | None = None
    """If given, it replaces the session's own setting."""
    nearby: bool = False
    """Whether the reader is a child process, which can open the model's file by its path."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            object.__new__,
            (InferenceSession,),
            self.engine.pickled_state(self.threads, nearby=self.nearby),
        )
