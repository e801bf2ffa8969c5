"""A library's kernels or schemas, which can be looked up by operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, Protocol, TypeAlias, TypeVar

from .._graph import canonical_domain

Operator: TypeAlias = tuple[str, str]
"""A domain, which is empty for ai.onnx, and a name."""


class _ForOperator(Protocol):
    @property
    def domain(self) -> str: ...
    @property
    def op_type(self) -> str: ...


Entry = TypeVar("Entry", bound=_ForOperator)


def by_operator(entries: Iterable[Entry]) -> dict[Operator, list[Entry]]:
    grouped: dict[Operator, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault((canonical_domain(entry.domain), entry.op_type), []).append(entry)
    return grouped


class Catalog(Generic[Entry]):
    """The `ready` entries, and after them those that `make` gives when an operator is first asked for.

    So a process loads only what it uses. `operators` lists all for which `make` may give any.
    """

    def __init__(
        self,
        ready: Iterable[Entry],
        make: Callable[[Operator], Iterable[Entry]] = lambda operator: (),
        operators: Callable[[], Iterable[Operator]] = tuple,
    ) -> None:
        self.ready = list(ready)
        self._ready = by_operator(self.ready)
        self._make = make
        self._operators = operators
        self._complete: dict[Operator, tuple[Entry, ...]] = {}

    def ready_of(self, operator: Operator) -> Sequence[Entry]:
        return self._ready.get(operator, ())

    def of(self, operator: Operator) -> Sequence[Entry]:
        if operator in self._complete:
            return self._complete[operator]
        entries = *self.ready_of(operator), *self._make(operator)
        # A model may name any operator, so unknown ones are not remembered.
        return self._complete.setdefault(operator, entries) if entries else ()

    def __iter__(self) -> Iterator[Entry]:
        for operator in dict.fromkeys([*self._ready, *self._operators()]):
            yield from self.of(operator)


def as_catalog(entries: Iterable[Entry]) -> Catalog[Entry]:
    return entries if isinstance(entries, Catalog) else Catalog(entries)
