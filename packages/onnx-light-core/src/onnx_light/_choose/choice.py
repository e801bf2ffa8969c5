"""The kernel that a node gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._contract.kernel import Kernel
from .._graph import Node
from .._native import Prepared


class Choice(NamedTuple):
    kernel: Kernel
    prepared: Prepared | Callable[..., tuple[Any, ...]]
    declined: tuple[str, ...]
    """Why each kernel ahead of it did not take the node."""
    tuning: dict[str, int]


class Choosing(Protocol):
    def choose(self, node: Node) -> Choice:
        """Returns the node's kernel, newly set up. Raises KernelError if there is none."""
