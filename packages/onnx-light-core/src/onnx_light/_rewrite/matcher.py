"""Finds a formula in a graph. `onnx_light.patterns` gives the public names."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, ParamSpec, TypeAlias

from .._base.dtypes import Array
from .._graph import Node, Value

Operator: TypeAlias = tuple[str, str]  # (domain, op_type)
Operand: TypeAlias = "Pattern | float | None"

_Arguments = ParamSpec("_Arguments")

_COMMUTATIVE = frozenset(["Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor"])


def parse_operator(name: str) -> Operator:
    """Reads `Op` or `domain:Op`."""
    domain, _, op_type = name.removeprefix("ai.onnx:").rpartition(":")
    return domain, op_type


@dataclass(slots=True)
class Match:
    """One way in which a pattern fits a graph. `match[name]` is the value that has this name."""

    result: Value
    """The value of the whole formula."""
    values: dict[str, Value]
    nodes: tuple[Node, ...] = ()
    """The nodes that the formula covers, the last one first."""

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    def get(self, name: str) -> Value | None:
        """Returns None for a name in an alternative that was not taken."""
        return self.values.get(name)

    def node(self, name: str) -> Node:
        """Returns the node that computes the named value."""
        if (producer := self.values[name].producer) is None:
            raise KeyError(f"no node computes {name!r}")
        return producer

    def array(self, name: str) -> Array:
        """Returns the contents of the named constant."""
        if (array := self.values[name].constant) is None:
            raise KeyError(f"{name!r} is not a constant")
        return array

    def number(self, name: str) -> float:
        """Returns the one element of the named constant."""
        return float(self.array(name).item())


@dataclass(slots=True, eq=False, repr=False)
class _Partial:
    """What a search has found so far. It is never changed, so that the search can back up to it."""

    values: dict[str, Value]
    nodes: tuple[Node, ...] = ()
    private: tuple[Node, ...] = ()
    inputs: tuple[Value, ...] = ()

    def is_self_contained(self) -> bool:
        """Returns whether replacing the formula would leave its private nodes without a reader."""
        for node in self.private:
            for output in node.outputs:
                if output.is_output or output in self.inputs:
                    return False
                if any(reader not in self.nodes for reader in output.consumers):
                    return False
        return True


def _constructor(make: Callable[_Arguments, Pattern]) -> Callable[_Arguments, Pattern]:
    """Makes a pattern remember the public call that made it, so that a pickle names nothing private."""

    @functools.wraps(make)
    def construct(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Pattern:
        made = make(*arguments, **keywords)
        made.recipe = made.recipe or functools.partial(construct, *arguments, **keywords)
        return made

    construct.__module__ = "onnx_light.patterns"
    return construct


class Pattern:
    """A formula over values. Combine patterns and numbers with `+ - * / **`, and alternatives with `|`."""

    operators: frozenset[Operator] | None = None
    """The operators that can compute its result, or None if it does not ask for any."""
    recipe: Callable[[], Pattern] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe, ()

    def match(self, result: Value | None, /, **known: Value) -> Match | None:
        """Returns the first way in which the formula computes `result`. `known` fixes some of its names."""
        return next(self.matches(result, **known), None)

    def matches(self, result: Value | None, /, **known: Value) -> Iterator[Match]:
        """Yields every way, with the earlier alternatives first."""
        if result is None or not self.may_match(result):
            return
        for found in self.search(result, None, _Partial(known)):
            if found.is_self_contained():
                yield Match(result, found.values, tuple(dict.fromkeys(found.nodes)))

    @_constructor
    def named(self, name: str) -> Pattern:
        """Gives the result a name. A name that appears twice stands for one value."""
        return _Named(self, name)

    def optionally(self, op_types: str | Sequence[str], /, *operands: Operand, **options: Any) -> Pattern:
        """Matches `op(op_types, self, *operands, **options)`, or else this pattern alone."""
        return op(op_types, self, *operands, **options) | self

    def may_match(self, value: Value | None) -> bool:
        """Looks at the value's producer only, which rejects most candidates before a search starts."""
        if self.operators is None:
            return True
        node = value.producer if value else None
        return node is not None and (node.domain, node.op_type) in self.operators

    def search(self, value: Value | None, reader: Node | None, found: _Partial) -> Iterator[_Partial]:
        """Extends `found` in each way that fits `value`, an input of `reader` that passed `may_match`."""
        raise NotImplementedError

    @_constructor
    def __or__(self, other: Operand) -> Pattern:
        return _Either([self, _as_pattern(other)])

    def __neg__(self) -> Pattern:
        return op("Neg", self)

    def __add__(self, other: Operand) -> Pattern:
        return op("Add", self, other)

    def __sub__(self, other: Operand) -> Pattern:
        return op("Sub", self, other)

    def __mul__(self, other: Operand) -> Pattern:
        return op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Pattern:
        return op("Div", self, other)

    def __pow__(self, other: Operand) -> Pattern:
        return op("Pow", self, other)

    def __rsub__(self, other: float) -> Pattern:
        return op("Sub", other, self)

    def __rtruediv__(self, other: float) -> Pattern:
        return op("Div", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


class _Leaf(Pattern):
    def __init__(self, accepts: Callable[[Value, Node | None], object]) -> None:
        self._accepts = accepts

    def search(self, value: Value | None, reader: Node | None, found: _Partial) -> Iterator[_Partial]:
        if value is not None and self._accepts(value, reader):
            yield _Partial(found.values, found.nodes, found.private, (*found.inputs, value))


class _Omitted(Pattern):
    def search(self, value: Value | None, reader: Node | None, found: _Partial) -> Iterator[_Partial]:
        if value is None:
            yield found


class _Named(Pattern):
    def __init__(self, inner: Pattern, name: str) -> None:
        self.operators, self._inner, self._name = inner.operators, inner, name

    def search(self, value: Value | None, reader: Node | None, found: _Partial) -> Iterator[_Partial]:
        if found.values.get(self._name, value) is not value:
            return
        if value is not None:
            found = _Partial({**found.values, self._name: value}, found.nodes, found.private, found.inputs)
        yield from self._inner.search(value, reader, found)


class _Either(Pattern):
    def __init__(self, alternatives: Sequence[Pattern]) -> None:
        self._alternatives = alternatives
        asked = [pattern.operators for pattern in alternatives if pattern.operators is not None]
        if len(asked) == len(alternatives):
            self.operators = frozenset().union(*asked)

    def search(self, value: Value | None, reader: Node | None, found: _Partial) -> Iterator[_Partial]:
        for pattern in self._alternatives:
            if pattern.may_match(value):
                yield from pattern.search(value, reader, found)


@dataclass(kw_only=True, eq=False, repr=False)
class _Operation(Pattern):
    """The pattern that `op` makes."""

    operators: frozenset[Operator]
    operands: list[Pattern]
    more_inputs: bool
    attributes: dict[str, Any]
    where: Callable[[Node], object] | None
    shared: bool
    output: int

    def search(self, value: Value | None, reader: Node | None, found: _Partial) -> Iterator[_Partial]:
        node = value.producer if value else None
        if node is None or self.output >= len(node.outputs) or node.outputs[self.output] is not value:
            return
        count = len(self.operands)
        if len(node.inputs) > count and not self.more_inputs and any(node.inputs[count:]):
            return
        inputs = node.inputs if len(node.inputs) == count else [node.optional(i) for i in range(count)]
        orders = [inputs]
        if count == 2 and node.op_type in _COMMUTATIVE and not node.domain and inputs[0] is not inputs[1]:
            orders.append(inputs[::-1])
        for order in orders:
            if all(map(Pattern.may_match, self.operands, order)) and self._accepts(node):
                private = found.private if self.shared or reader is None else (*found.private, node)
                start = _Partial(found.values, (*found.nodes, node), private, found.inputs)
                yield from self._search_operands(node, order, 0, start)

    def _accepts(self, node: Node) -> bool:
        for name, wanted in self.attributes.items():
            given = node.attribute(name)
            if not (wanted(given) if callable(wanted) else given == wanted):
                return False
        return self.where is None or bool(self.where(node))

    def _search_operands(
        self, node: Node, inputs: Sequence[Value | None], index: int, found: _Partial
    ) -> Iterator[_Partial]:
        if index == len(inputs):
            yield found
            return
        for longer in self.operands[index].search(inputs[index], node, found):
            yield from self._search_operands(node, inputs, index + 1, longer)


def _as_pattern(operand: Operand) -> Pattern:
    if operand is None:
        return _Omitted()
    return operand if isinstance(operand, Pattern) else scalar(operand)


@_constructor
def op(
    op_types: str | Sequence[str],
    /,
    *operands: Operand | EllipsisType,
    where: Callable[[Node], object] | None = None,
    shared: bool = False,
    output: int = 0,
    **attributes: Any,
) -> Pattern:
    """Matches an output of a node of one of these operators, each spelled `Op` or `domain:Op`.

    None stands for an omitted input, and a last `...` for any further inputs. An attribute is given as the
    value that it must have or as a test of it; those that are not given may be anything. Unless the node is
    `shared` or gives the formula's result, nothing outside the formula may read its outputs.
    """
    names = [op_types] if isinstance(op_types, str) else op_types
    patterns = [_as_pattern(operand) for operand in operands if not isinstance(operand, EllipsisType)]
    return _Operation(
        operators=frozenset(map(parse_operator, names)),
        operands=patterns,
        more_inputs=... in operands,
        attributes=attributes,
        where=where,
        shared=shared,
        output=output,
    )


@_constructor
def value(name: str | None = None, where: Callable[[Value], object] | None = None) -> Pattern:
    """Matches any value that passes the test `where`."""
    leaf = _Leaf(lambda found, _: where is None or where(found))
    return leaf if name is None else _Named(leaf, name)


@_constructor
def constant(name: str | None = None, where: Callable[[Array], object] | None = None) -> Pattern:
    """Matches a constant whose array passes the test `where`."""
    leaf = _Leaf(lambda found, _: found.constant is not None and (where is None or where(found.constant)))
    return leaf if name is None else _Named(leaf, name)


@_constructor
def scalar(number: float | str, tolerance: float = 0.0) -> Pattern:
    """Matches a constant with one element that adds no axes to the other inputs of its reader.

    Given a name, it matches any number. Given a number, the constant must be that number as its type rounds
    it, or within the relative `tolerance` of it.
    """

    def accepts(found: Value, reader: Node | None) -> bool:
        array = found.constant
        if array is None or array.size != 1 or array.dtype.kind in "OUSc":
            return False
        if array.ndim and array.ndim > _rank_of_tensors(reader):
            return False
        if isinstance(number, str) or math.isclose(array.item(), number, rel_tol=tolerance):
            return True
        is_float = array.dtype.kind not in "biu"
        return is_float and array.item() != 0 and bool(array.item() == array.dtype.type(number).item())

    return _Named(_Leaf(accepts), number) if isinstance(number, str) else _Leaf(accepts)


def _rank_of_tensors(node: Node | None) -> int:
    """Returns the highest rank that is known among the node's inputs, those that may be scalars aside."""
    inputs = node.inputs if node else []
    return max((x.rank or 0 for x in inputs if x and (x.constant is None or x.constant.size != 1)), default=0)


@_constructor
def product(first: Operand, *others: Operand) -> Pattern:
    """Matches Mul nodes that multiply these factors in any order and grouping."""
    if not others:
        return _as_pattern(first)
    groupings = []
    for count in range(len(others)):
        for chosen in itertools.combinations(range(len(others)), count):
            rest = [factor for index, factor in enumerate(others) if index not in chosen]
            groupings.append(product(first, *(others[index] for index in chosen)) * product(*rest))
    return _Either(groupings)
