"""Tuned parameter values: their cache, and the calibrations that fill it."""

from .active import ActiveValues

__all__ = ["ActiveValues"]
