"""Spells the core's step `onnx_light:Dims` in standard operators. Its rewrite describes the program."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph import Node, Value
from .._rewrite import Editor

DIMS = ("onnx_light", "Dims")


class _Term(NamedTuple):
    coefficient: int
    factors: list[tuple[Value, int]]
    """Each is a tensor and one of its axes."""


def _elements(node: Node) -> Iterator[list[_Term]]:
    """Yields each element of the result as a sum of terms."""
    program = iter(node.attributes["program"])
    for count in program:
        terms = []
        for _ in range(count):
            coefficient, factors = next(program), next(program)
            terms.append(
                _Term(coefficient, [(node.input(next(program)), next(program)) for _ in range(factors)])
            )
        yield terms


def _plain_size_of(terms: list[_Term]) -> Value | None:
    """Returns the tensor, if the sum is just the size of one of its axes."""
    if len(terms) == 1 and terms[0].coefficient == 1 and len(terms[0].factors) == 1:
        return terms[0].factors[0][0]
    return None


def _is_number(terms: list[_Term]) -> bool:
    return not any(term.factors for term in terms)


class _Speller:
    """It makes each node once, so all the layers of a model share their shape arithmetic."""

    def __init__(self, editor: Editor, opset: int) -> None:
        self._editor = editor
        self._opset = opset
        self._made: dict[Hashable, Value] = {}

    def _op(self, op_type: str, *inputs: Value, **attributes: Any) -> Value:
        key = op_type, inputs
        if key not in self._made:
            self._made[key] = self._editor.op(op_type, *inputs, opset=self._opset, **attributes)
        return self._made[key]

    def _constant(self, numbers: int | tuple[int, ...]) -> Value:
        return self._made.setdefault(numbers, Value.of(np.array(numbers, np.int64)))

    def _sizes(self, tensor: Value, axes: int | tuple[int, ...]) -> Value:
        shape = self._op("Shape", tensor)
        if axes == tuple(range(tensor.rank or 0)):
            return shape
        return self._op("Gather", shape, self._constant(axes))

    def _combined(self, op_type: str, values: Sequence[Value]) -> Value:
        result = values[0]
        for value in values[1:]:
            result = self._op(op_type, result, value)
        return result

    def _sum(self, terms: list[_Term], *, scalar: bool) -> Value:
        products = []
        for coefficient, factors in terms:
            values = [self._sizes(tensor, axis if scalar else (axis,)) for tensor, axis in factors]
            if coefficient != 1 or not values:
                values.append(self._constant(coefficient if scalar else (coefficient,)))
            products.append(self._combined("Mul", values))
        return self._combined("Add", products)

    def spell(self, node: Node) -> Value:
        elements = list(_elements(node))
        if not node.attributes["shape"]:
            return self._sum(elements[0], scalar=True)
        parts = []
        # Neighbours that are all numbers, or all sizes of one tensor, become one operand.
        runs = itertools.groupby(elements, lambda terms: (_is_number(terms), _plain_size_of(terms)))
        for (are_numbers, tensor), run in runs:
            if are_numbers:
                parts.append(self._constant(tuple(sum(term.coefficient for term in terms) for terms in run)))
            elif tensor is not None:
                parts.append(self._sizes(tensor, tuple(terms[0].factors[0][1] for terms in run)))
            else:
                parts += [self._sum(terms, scalar=False) for terms in run]
        return parts[0] if len(parts) == 1 else self._op("Concat", *parts, axis=0)


def spell_dims(opset: int, editor: Editor) -> None:
    speller = _Speller(editor, opset)
    for node in editor.nodes():
        if (node.domain, node.op_type) == DIMS:
            editor.replace(node.outputs[0], speller.spell(node))
