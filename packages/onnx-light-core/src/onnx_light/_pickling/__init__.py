"""Pickled sessions. Those of every release must stay readable."""

from .migration import decorated as _decorated  # Pickles of version 0.1.0 name it by this path.
from .sessions import check_external_data, pack, unpack, warn_of_missing

__all__ = ["_decorated", "check_external_data", "pack", "unpack", "warn_of_missing"]
