"""Rewrites, and the loop that applies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, overload

from .._base.errors import ModelError, OnnxLightError, describe
from .._contract.libraries import BUILTIN
from .._graph import Graph, Node
from .bodies import capture_invariants, share_with_bodies
from .context import Context
from .editor import Editor
from .matcher import Match, Operator, Pattern, parse_operator
from .phases import Phase


@dataclass(frozen=True)
class Rewrite:
    """A pass that is applied once to the main graph and to each subgraph."""

    name: str
    apply: Callable[[Editor], object]
    order: int = Phase.STANDARD
    """A `Phase`, or any number between two. Lower ones come first."""


@overload
def pattern(
    formula: Pattern, /, *, order: int = ...
) -> Callable[[Callable[[Editor, Match], object]], Rewrite]: ...
@overload
def pattern(*op_types: str, order: int = ...) -> Callable[[Callable[[Editor, Node], object]], Rewrite]: ...
def pattern(
    *wanted: Any, order: int = Phase.STANDARD
) -> Callable[[Callable[[Editor, Any], object]], Rewrite]:
    """Makes a Rewrite of a function that is called for each match of a formula, or each node of operators.

    An operator is spelled `Op` or `domain:Op`.
    """

    def decorate(function: Callable[[Editor, Any], object]) -> Rewrite:
        if len(wanted) == 1 and isinstance(wanted[0], Pattern):
            apply = partial(_visit_matches, wanted[0], function)
        else:
            apply = partial(_visit_nodes, frozenset(map(parse_operator, wanted)), function)
        return Rewrite(function.__name__.strip("_"), apply, order)

    return decorate


@lru_cache(maxsize=1024)
def _op_types(operators: frozenset[Operator]) -> frozenset[str]:
    return frozenset(op_type for _, op_type in operators)


def _visit_nodes(
    operators: frozenset[Operator], function: Callable[[Editor, Node], object], editor: Editor
) -> None:
    for node in editor.nodes(_op_types(operators)):
        if (node.domain, node.op_type) in operators and node.outputs:
            function(editor, node)


def _visit_matches(formula: Pattern, function: Callable[[Editor, Match], object], editor: Editor) -> None:
    """Works from the outputs back, so that a formula is seen with its optional last steps first."""
    op_types = None if formula.operators is None else _op_types(formula.operators)
    for node in editor.nodes(op_types, reverse=True):
        for result in node.outputs:
            for match in formula.matches(result):
                function(editor, match)
                if not result.uses:  # It has been replaced.
                    break


def apply_rewrites(graph: Graph, rewrites: Sequence[tuple[str, Rewrite]], context: Context) -> None:
    """Applies the rewrites, each with the name of its library, to the graph and then to its subgraphs."""
    for part in graph.walk():
        holders = _holders_of_subgraphs(part, context)
        for node in holders:
            capture_invariants(part, node, lambda inner: not context.kernels.guard(inner, BUILTIN))
        part.prune(part.nodes)
        for library, rewrite in rewrites if part.nodes or part is graph else ():
            apply_rewrite(part, library, rewrite, context, is_subgraph=part is not graph)
        for node in _holders_of_subgraphs(part, context) if holders else ():
            share_with_bodies(node)
        part.sort()


def _holders_of_subgraphs(graph: Graph, context: Context) -> list[Node]:
    """Returns the nodes with subgraphs, but for those that a user's kernel gets as the model wrote them."""
    return [node for node in graph.nodes if node.subgraphs() and not context.kernels.guard(node, BUILTIN)]


def apply_rewrite(
    graph: Graph, library: str, rewrite: Rewrite, context: Context, *, is_subgraph: bool
) -> None:
    editor = Editor(graph, context, library, rewrite.name, is_subgraph=is_subgraph)
    try:
        rewrite.apply(editor)
    except OnnxLightError:
        raise
    except Exception as error:
        where = f" at {editor.current}" if editor.current else ""
        raise ModelError(
            f"the rewrite {rewrite.name!r} of {library} failed{where}: {describe(error)}. "
            "If the model is valid, a session avoids this with optimize=False."
        ) from error
