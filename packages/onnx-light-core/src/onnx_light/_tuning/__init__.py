"""Tuned parameter values."""

from __future__ import annotations

from .._dtypes import DType
from .._kernel import Kernel


class ActiveValues:
    """The values that one session's kernels run with."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def __call__(self, kernel: Kernel, dtype: DType) -> dict[str, int]:
        """In the order of the kernel's parameters."""
        return {p.name: p.default for p in kernel.tuning.parameters} if kernel.tuning else {}
