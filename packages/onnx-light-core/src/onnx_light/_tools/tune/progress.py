"""How a calibration reports on itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class TuningProgress(NamedTuple):
    """Neither function is called while a run is being timed."""

    advance: Callable[[float], object] = lambda share: None
    """It receives the share of the work that is done."""
    note: Callable[[str], object] = lambda line: None
    """It receives a line for those who asked for details."""
