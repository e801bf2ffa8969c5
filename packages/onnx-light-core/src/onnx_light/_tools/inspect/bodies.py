"""Finds the plans of subgraphs, which a run names to its observers by `Plan.native.id`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._plan.plan import Plan
from ..._session.engine import Engine


class Body(NamedTuple):
    plan: Plan
    outer: Plan
    step: int
    """It is the step of `outer` that has the subgraph as its `attribute`."""
    attribute: str


def bodies_of(plan: Plan) -> Iterator[Body]:
    """Yields the subgraphs at every depth."""
    for index, step in enumerate(plan.steps):
        for attribute in step.subgraphs:
            inner = plan.nodes[index].attributes[attribute]
            yield Body(inner, plan, index, attribute)
            yield from bodies_of(inner)


class Bodies(dict[int, Body]):
    """It looks only when it is asked, because a run may first build the plan that its feeds need."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __missing__(self, key: int) -> Body:
        plans = self._engine.plan, *self._engine.further_plans.values()
        found = {body.plan.native.id: body for plan in plans for body in bodies_of(plan)}
        self.update(found)
        return found[key]
