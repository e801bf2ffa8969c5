"""A model's functions, and the bound on how far they expand."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._base.errors import ModelError
from .._graph import canonical_domain
from .._limits import Limits

if TYPE_CHECKING:
    import onnx


class Functions:
    def __init__(self, functions: Iterable[onnx.FunctionProto], limits: Limits) -> None:
        self._by_name = {(canonical_domain(f.domain), f.name, f.overload): f for f in functions}
        self._limits = limits
        self._sizes: dict[int, int] = {}  # by the id of a function in `_by_name`
        self._expanded: int | None = None  # It is None until the first call is expanded.

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        if not self._by_name:
            return None
        return self._by_name.get((canonical_domain(node.domain), node.op_type, node.overload))

    def expand(self, function: onnx.FunctionProto) -> None:
        """Announces an expansion, and refuses at once one that is bound to pass the limit."""
        self._expanded = self._expanded or 0
        self._check(self._expanded + self._size(function.node, 0))

    def count(self, nodes: int) -> None:
        """Counts nodes that have been read, and refuses them once they pass the limit."""
        if self._expanded is not None:
            self._expanded += nodes
            self._check(self._expanded)

    def _check(self, nodes: int) -> None:
        if nodes > (most := self._limits.expanded_nodes):
            raise ModelError(f"its functions expand past the limit expanded_nodes={most}")

    def _size(self, nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        """Counts the nodes with every call expanded. Recursion and nesting have checks of their own."""
        if depth > self._limits.nesting_depth or not self._by_name:
            return 0
        size = 0
        for node in nodes:
            size += 1 + sum(self._size(a.g.node, depth + 1) for a in node.attribute if a.HasField("g"))
            if (function := self.called_by(node)) is not None:
                if id(function) not in self._sizes:
                    self._sizes[id(function)] = 0  # A recursive call finds this.
                    self._sizes[id(function)] = self._size(function.node, depth + 1)
                size += self._sizes[id(function)]
        return size
