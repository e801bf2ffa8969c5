"""Checks a library's kernels: cases are made, run on one kernel at a time, and judged by two references."""

from .case import Case
from .runner import Report, check, require_checked

__all__ = ["Case", "Report", "check", "require_checked"]
