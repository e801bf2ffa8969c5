"""What became of each library's rewrites and kernels in one build, for their authors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._base.errors import suggest
from .._choose.chooser import Chooser
from .._contract.kernel import CPU, Kernel, device_name
from .._graph import Graph
from .._plugins.discovery import warn
from .._plugins.registry import Registry
from .._rewrite import Context
from .plan import Plan

_MOST_REASONS = 3


def _operator(item: Any) -> str:
    return f"{item.domain or 'ai.onnx'}:{item.op_type}"


def operators_in(graph: Graph) -> set[str]:
    return {_operator(node) for part in graph.walk() for node in part.nodes}


def _kernels_in(plan: Plan) -> Iterator[Kernel]:
    for node, choice in zip(plan.nodes, plan.choices, strict=True):
        yield choice.kernel
        for body in node.attributes.values():
            if isinstance(body, Plan):
                yield from _kernels_in(body)


def _reasons(chooser: Chooser, kernel: Kernel) -> list[str]:
    return list(dict.fromkeys(chooser.declines.get(kernel, {}).values()))[:_MOST_REASONS]


def rewrite_counts(registry: Registry, context: Context) -> list[dict[str, Any]]:
    """Lists the rewrites that did or tried anything, and all those of the user's own libraries."""
    return [
        {"library": library, "name": name, "fired": tally.fired, "refused": dict(tally.refused)}
        for (library, name), tally in (context.tallies or {}).items()
        if tally.fired or tally.refused or library in registry.protected
    ]


def declines(chooser: Chooser) -> list[dict[str, Any]]:
    """Lists what the user's own kernels left to others. A fusion may have taken such a node since."""
    return [
        {"kernel": kernel.name, "nodes": list(nodes), "reasons": _reasons(chooser, kernel)}
        for kernel, nodes in chooser.declines.items()
        if nodes
    ]


def warn_of_idle_kernels(registry: Registry, chooser: Chooser, plan: Plan | None, present: set[str]) -> None:
    """Warns of each operator of `kernels=` that has no step. `present` are the operators of the model.

    Without a plan, the build has failed, perhaps because a kernel's name is misspelt.
    """
    ran = set(_kernels_in(plan)) if plan else set()
    served = {_operator(kernel) for kernel in registry.own_kernels if kernel in ran}
    for kernel in registry.own_kernels:
        name = _operator(kernel)
        if name in served or (plan is None and name in present):
            continue
        served.add(name)
        if kernel.device not in (CPU, registry.device):
            device = device_name(kernel.device)
            warn(f"the kernel for {name} is for {device}, and runs only in a session with device={device!r}")
        elif reasons := _reasons(chooser, kernel):
            count = len(chooser.declines[kernel])
            warn(f"the kernel for {name} runs no step. It declined {count} node(s): {'; '.join(reasons)}")
        elif name in present:
            warn(f"the kernel for {name} runs no step: no output needs its nodes, or another kernel has them")
        else:
            operator = kernel.op_type.lower()
            namesakes = sorted(found for found in present if found.rpartition(":")[2].lower() == operator)
            hint = f" Did you mean {namesakes[0]!r}?" if namesakes else suggest(name, present)
            warn(f"the kernel for {name} matches no node of the model.{hint}")
