"""Choosing a kernel for each node."""

from .chooser import Choice, Chooser

__all__ = ["Choice", "Chooser"]
