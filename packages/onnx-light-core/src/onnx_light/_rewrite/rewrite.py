"""Rewrites, and the loop that applies them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .._base.errors import ModelError, OnnxLightError, describe
from .._graph import Graph, Node
from .._infer import Inference
from .._limits import Limits
from .editor import Allowance, Editor, Kernels


@dataclass(frozen=True)
class Rewrite:
    """A pass that is applied once to the main graph and to each subgraph."""

    name: str
    apply: Callable[[Editor], object]
    order: int = 500
    """Lower ones come first. The core simplifies at 100 and once more at 900."""


def pattern(*op_types: str, order: int = 500) -> Callable[[Callable[[Editor, Node], object]], Rewrite]:
    """Makes a Rewrite of a function that is called for each node of these operators (`Op` or `domain:Op`)."""
    wanted = {tuple(op_type.removeprefix("ai.onnx:").rpartition(":")[::2]) for op_type in op_types}
    names = {op_type for _, op_type in wanted}

    def decorate(function: Callable[[Editor, Node], object]) -> Rewrite:
        def apply(editor: Editor) -> None:
            for node in editor._nodes_of(names):
                if (node.domain, node.op_type) in wanted and node.outputs:
                    function(editor, node)

        return Rewrite(function.__name__.strip("_"), apply, order)

    return decorate


def apply_rewrites(
    graph: Graph,
    rewrites: Iterable[tuple[str, Rewrite]],
    inference: Inference,
    kernels: Kernels,
    limits: Limits,
    precision: str,
) -> None:
    allowance = Allowance(limits.folded_bytes)
    for part in graph.walk():
        part.prune(part.nodes)
        for library, rewrite in rewrites:
            editor = Editor(part, inference, kernels, allowance, precision, library, rewrite.name)
            try:
                rewrite.apply(editor)
            except OnnxLightError:
                raise
            except Exception as error:
                where = f" at {editor._current}" if editor._current else ""
                raise ModelError(
                    f"the rewrite {rewrite.name!r} of {library} failed{where}: {describe(error)}. "
                    "If the model is valid, optimize=False avoids this."
                ) from error
            editor._tidy()
