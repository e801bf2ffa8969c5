"""Bounds on what a model may make the runtime do while it loads."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    nesting_depth: int = 64
    """Of subgraphs and function calls inside each other."""
    expanded_nodes: int = 1_000_000
    """That inlining functions may add."""
    folded_bytes: int = 64 << 20
    """That constant folding may add to the weights. Past it, nodes are left for run time."""
