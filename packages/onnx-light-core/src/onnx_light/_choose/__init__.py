"""Choosing a kernel for each node."""

from .chooser import Choice, Chooser, NoKernel

__all__ = ["Choice", "Chooser", "NoKernel"]
