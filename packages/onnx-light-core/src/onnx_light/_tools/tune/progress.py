"""How a calibration reports on itself."""

from __future__ import annotations


class TuningProgress:
    """It ignores what it hears, and subclasses show it. It is never called while a run is being timed."""

    def advance(self, fraction: float) -> None:
        """Receives the share of the work that is done."""

    def note(self, text: str) -> None:
        """Receives a line for those who asked for details."""
