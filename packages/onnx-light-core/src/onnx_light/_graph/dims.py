"""Dimensions that are known only by how they depend on each other."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, overload

Monomial: TypeAlias = tuple[str, ...]  # the names of a product's symbols, sorted

# An expression with more terms, or more factors in a term, is of no use and may grow without bound.
_MAX_TERMS = 16
_counter = itertools.count()
_CAPPED = "?min:"


class Symbolic:
    """A polynomial with integer coefficients in sizes that are unknown but not negative.

    Two that compare equal are equal in every run. Two that do not may still be.
    """

    __slots__ = ("terms",)

    def __init__(self, terms: frozenset[tuple[Monomial, int]]) -> None:
        self.terms = terms

    @classmethod
    def named(cls, name: str) -> Symbolic:
        return cls(frozenset({((name,), 1)}))

    @classmethod
    def fresh(cls) -> Symbolic:
        """Returns a new symbol, for a size that has no name in the model."""
        return cls.named(f"?{next(_counter)}")

    @property
    def symbol(self) -> str | None:
        """Its name, if it is a single symbol."""
        (monomial, coefficient), *others = self.terms
        return monomial[0] if len(monomial) == 1 and coefficient == 1 and not others else None

    @property
    def is_anonymous(self) -> bool:
        """Whether it depends on a size that the model has no name for."""
        return any(name[0] == "?" for monomial, _ in self.terms for name in monomial)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _collect((tuple(sorted(a + b)), p * q) for a, p in self.terms for b, q in terms_of(other))

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in sorted(self.terms):
            factors = monomial if monomial and coefficient == 1 else (str(coefficient), *monomial)
            parts.append("*".join(factors))
        return "+".join(parts)


Dim: TypeAlias = int | Symbolic
"""The size of one axis, which is a number or a formula in the sizes of the inputs."""
Shape: TypeAlias = tuple[Dim, ...]


def terms_of(dim: Dim) -> Iterable[tuple[Monomial, int]]:
    return dim.terms if isinstance(dim, Symbolic) else [((), int(dim))]


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    return _from_terms({monomial: c for monomial, c in total.items() if c})


def _from_terms(terms: Mapping[Monomial, int]) -> Dim:
    if len(terms) > _MAX_TERMS or any(len(m) > _MAX_TERMS or abs(c) >= 2**63 for m, c in terms.items()):
        raise OverflowError("a dimension is too large or too involved to follow")
    has_symbols = any(terms)  # The constant term's monomial is empty.
    return Symbolic(frozenset(terms.items())) if has_symbols else terms.get((), 0)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def capped(dim: Dim, limit: int) -> Dim | None:
    """Returns a symbol for the lesser of a symbol and a number above 1, which `broadcast` can see through."""
    if isinstance(dim, Symbolic) and dim.symbol and limit > 1:
        return Symbolic.named(f"{_CAPPED}{limit},{dim.symbol}")
    return None


def _uncapped(dim: Dim | None) -> Symbolic | None:
    name = dim.symbol if isinstance(dim, Symbolic) else None
    return Symbolic.named(name.partition(",")[2]) if name and name.startswith(_CAPPED) else None


def never_negative(dim: Dim) -> bool:
    return all(coefficient >= 0 for _, coefficient in terms_of(dim))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Returns the quotient if the division leaves no remainder whatever the symbols are, else None."""
    if divisor == 0:
        return None
    lead, lead_coefficient = _leading(divisor)
    quotient: Dim = 0
    for _ in range(_MAX_TERMS):
        if dividend == 0:
            return quotient
        monomial, coefficient = _leading(dividend)
        rest = Counter(monomial)
        rest.subtract(lead)
        if coefficient % lead_coefficient or any(power < 0 for power in rest.values()):
            return None
        term = _from_terms({tuple(sorted(rest.elements())): coefficient // lead_coefficient})
        quotient, dividend = quotient + term, dividend - term * divisor
    return None


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(terms_of(dim), key=lambda term: (len(term[0]), term[0]))


@overload
def broadcast(*shapes: Sequence[Dim | None]) -> tuple[Dim | None, ...]: ...
@overload
def broadcast(*shapes: Sequence[Dim | None] | None) -> tuple[Dim | None, ...] | None: ...
def broadcast(*shapes: Sequence[Dim | None] | None) -> tuple[Dim | None, ...] | None:
    """Returns the shape that these shapes broadcast to. None stands for an unknown size or rank.

    A symbol beside a number other than 1 gives that number. Two different symbols give None, because either
    of them may be 1. But a symbol beside its `capped` form gives the symbol: if one is 1, so is the other.
    """
    if None in shapes:
        return None
    distinct = {tuple(shape) for shape in shapes if shape}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    result: list[Dim | None] = []
    for column in itertools.zip_longest(*(reversed(shape) for shape in distinct), fillvalue=1):
        sizes = {dim for dim in column if dim != 1} or {1}
        if len(sizes) > 1:
            sizes -= {dim for dim in sizes if (whole := _uncapped(dim)) and whole in sizes}
        candidates = {dim for dim in sizes if isinstance(dim, int)} or sizes
        result.append(candidates.pop() if len(candidates) == 1 else None)
    return tuple(reversed(result))
