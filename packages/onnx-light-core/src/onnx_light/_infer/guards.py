"""Lets a shape rule rely on an input size that is not 0, which the plan then checks before every run."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar

from .._graph import Dim, Symbolic, Value
from .._graph.dims import never_negative, terms_of


class Guards:
    """The sizes of a graph's inputs that its plan can check, and those that it must."""

    def __init__(self, inputs: Iterable[Value]) -> None:
        self.checkable = {dim for value in inputs for dim in value.shape or () if isinstance(dim, Symbolic)}
        self.nonzero: set[Symbolic] = set()


active_guards: ContextVar[Guards] = ContextVar("active_guards")
"""Those of the inference that is applying a rule."""


def never_zero(dim: Dim) -> bool:
    """Returns whether this size is at least 1 whatever its symbols are."""
    return never_negative(dim - 1)


def guard_nonzero(dim: Dim) -> bool:
    """Returns whether a rule may take this size to be at least 1, and adds the check that makes it so.

    Feeds that fail the check get a second plan, built without guards. A rule therefore asks only where it
    would otherwise lose a shape, and only about sizes that are rarely 0.
    """
    if never_zero(dim):
        return True
    guards = active_guards.get(None)
    if guards is None or not never_negative(dim):
        return False
    # A sum of products that are not negative is positive as soon as one of them is.
    for monomial, _ in sorted(terms_of(dim)):
        factors = {Symbolic.named(name) for name in monomial}
        if factors and factors <= guards.checkable:
            guards.nonzero |= factors
            return True
    return False
