"""Bounds on what a model may make the runtime do while it loads."""

from __future__ import annotations

from dataclasses import dataclass

from ._base.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what loading a model may take."""

    nesting_depth: int = 64
    """Subgraphs and function calls may lie this deep inside each other."""
    expanded_nodes: int = 1_000_000
    """Inlining functions may add this many nodes."""
    folded_bytes: int = 64 << 20
    """Constant folding may add this much to the weights. Past it, nodes are left for run time."""
    sparse_bytes: int = 2 << 30
    """Sparse tensors may take this much once they are dense."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
                raise InputError(f"the limit {name} must be a whole number from 0 up, not {value!r}")
