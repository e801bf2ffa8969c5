"""Replaces chains of shape arithmetic by one step that reads the dimensions where they first appear.

That step is `onnx_light:Dims`. Its attribute `program` holds, for each element of the result, the number of
terms and then for each term its coefficient, its number of factors, and an (input, axis) pair a factor.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._base.dtypes import DType
from ..._contract.schema import Schema
from ..._graph import Dim, Symbolic, Value
from ..._graph.dims import terms_of
from ..._rewrite import Editor

DOMAIN = "onnx_light"
SCHEMA = Schema("Dims", DOMAIN, lambda node: [(DType.INT64, node.attributes["shape"])])


class DimensionSource:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._origins: dict[str, tuple[Value, int]] = {}
        self._made: dict[tuple[tuple[Dim | None, ...], bool], Value] = {}

    def meet(self, value: Value) -> None:
        """To be called for the values of the graph in running order."""
        for axis, dim in enumerate(value.shape or ()):
            if isinstance(dim, Symbolic) and (symbol := dim.symbol) and not self._origin(symbol):
                self._origins[symbol] = value, axis

    def _alive(self, value: Value) -> bool:
        return value.producer is None or value.producer in self._editor._graph.nodes

    def _origin(self, symbol: str) -> tuple[Value, int] | None:
        origin = self._origins.get(symbol)
        return origin if origin and self._alive(origin[0]) else None

    def tensor(self, dims: Sequence[Dim | None], *, scalar: bool = False) -> Value | None:
        """An int64 value that holds these, or None if one cannot be had from the values met so far."""
        shape = () if scalar else (len(dims),)
        if all(isinstance(dim, int) for dim in dims):
            return Value.of(np.array(dims, np.int64).reshape(shape))
        key = tuple(dims), scalar
        if key in self._made and self._alive(self._made[key]):
            return self._made[key]
        inputs: dict[Value, int] = {}
        program: list[int] = []
        for dim in dims:
            if dim is None:
                return None
            terms = sorted(terms_of(dim))
            program.append(len(terms))
            for monomial, coefficient in terms:
                program += coefficient, len(monomial)
                for symbol in monomial:
                    if not (origin := self._origin(symbol)):
                        return None
                    program += inputs.setdefault(origin[0], len(inputs)), origin[1]
        made = self._made[key] = self._editor.op("Dims", *inputs, domain=DOMAIN, program=program, shape=shape)
        made.elements = tuple(dims)
        return made
