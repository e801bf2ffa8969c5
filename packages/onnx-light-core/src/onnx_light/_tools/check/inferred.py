"""Holds the real type and shape of every step's outputs to the inferred ones.

Rewrites rely on what is inferred, so a false claim can turn into a wrong number anywhere. The project's tests
and its fuzzer run under `watching_shapes`, which finds the claim itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from ..._base.dtypes import DType
from ..._graph import Shape, Symbolic
from ..._plan.plan import Plan

Found: TypeAlias = tuple[int, tuple[int, ...]] | None
"""The type and shape of a value in one run, or None if it is no tensor or was not computed."""


class Claim(NamedTuple):
    """What is inferred about one value."""

    subject: str
    dtype: DType
    shape: Shape | None


def _evaluated(dim: Symbolic, sizes: dict[Symbolic, int]) -> int | None:
    """Returns the value of a polynomial, or None unless each of its symbols is a size in this run."""
    try:
        return sum(
            coefficient * math.prod(sizes[Symbolic.named(name)] for name in monomial)
            for monomial, coefficient in dim.terms
        )
    except KeyError:
        return None


def first_false_claim(claims: Sequence[Claim], run: Sequence[Found]) -> str | None:
    """Describes the first claim that a run contradicts. A symbol stands for the size that it first has."""
    seen = [(claim, *found) for claim, found in zip(claims, run, strict=True) if found is not None]
    sizes: dict[Symbolic, int] = {}
    for claim, _, shape in seen:
        for dim, size in zip(claim.shape or (), shape, strict=False):
            if isinstance(dim, Symbolic):
                sizes.setdefault(dim, size)
    for dim in list(sizes):
        if (value := _evaluated(dim, sizes)) is not None:
            sizes[dim] = value
    for claim, dtype, shape in seen:
        if claim.dtype and claim.dtype != dtype:
            return f"{claim.subject} is inferred as {claim.dtype.name}, and is {DType(dtype).name}"
        if claim.shape is not None:
            expected = tuple(sizes.get(dim) if isinstance(dim, Symbolic) else dim for dim in claim.shape)
            if expected != shape:
                return f"{claim.subject} is inferred as {claim.shape}, which is {expected}, and has {shape}"
    return None


def _claims(plan: Plan) -> list[Claim]:
    claims = [Claim(f"the input {value.name!r}", value.dtype, value.shape) for value in plan.inputs]
    for node, step in zip(plan.nodes, plan.steps, strict=True):
        for index, value in enumerate(node.outputs):
            claims.append(Claim(f"output {index} of {node} by {step.kernel}", value.dtype, value.shape))
    return claims


@contextmanager
def watching_shapes() -> Iterator[list[str]]:
    """Checks each run of every plan that is built meanwhile, subgraphs included.

    It yields the list that receives a sentence for each run that contradicts inference. It raises nothing,
    because an error from inside a subgraph would pass for the failure of a kernel.
    """
    faults: list[str] = []

    def watch(plan: Plan) -> None:
        claims = _claims(plan)
        last_run: Sequence[Found] | None = None

        def check(run: Sequence[Found]) -> None:
            nonlocal last_run
            if run != last_run and (fault := first_false_claim(claims, run)):
                faults.append(fault)
            last_run = run

        plan.native.report_shapes(check)

    outer, Plan.on_built = Plan.on_built, watch
    try:
        yield faults
    finally:
        Plan.on_built = outer
