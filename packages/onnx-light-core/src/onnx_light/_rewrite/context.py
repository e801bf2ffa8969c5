"""What all the rewrites of one model share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from .._contract.kernel import Kernel
from .._graph import Node
from .._infer import Inference

SESSION_OPSET = 21  # of the standard nodes that rewrites make in a session, whatever the model's


class Kernels(Protocol):
    """What rewriting needs to know about the session's kernels."""

    def admit(self, node: Node) -> None:
        """Refuses a node of the model whose attributes or version no kernel knows."""

    def kernel_for(self, node: Node) -> Kernel | None:
        """Returns the kernel that would get the node, `onnx.reference` aside."""

    def accepts(self, node: Node) -> bool:
        """Returns whether a kernel takes the node, `onnx.reference` aside."""

    def registered(self, node: Node) -> bool:
        """Returns whether there is any kernel for the node's operator, `onnx.reference` aside."""

    def guard(self, node: Node, library: str) -> str | None:
        """Returns the name of the node's kernel if this library's rewrites may not displace it."""

    def evaluate(self, node: Node) -> Sequence[Any] | None:
        """Returns the outputs of a node whose inputs are all constant, or None if they cannot be had now."""


@dataclass(eq=False, repr=False)
class Allowance:
    """What is left of the session's limits. A rewrite subtracts what it uses."""

    folded_bytes: int


class Tally:
    """How often one rewrite has changed the graph, and how often it was refused, by reason."""

    def __init__(self) -> None:
        self.fired = 0
        self.refused: dict[str, int] = {}

    def refuse(self, reason: str) -> Literal[False]:
        self.refused[reason] = self.refused.get(reason, 0) + 1
        return False


class Context(NamedTuple):
    inference: Inference
    kernels: Kernels
    allowance: Allowance
    precision: str = "float32"
    opset: int = SESSION_OPSET
    skip_padding: bool | None = None
    tallies: dict[tuple[str, str], Tally] | None = None
    """If given, it receives one for each library and name of a rewrite."""
