"""Replaces chains of shape arithmetic by one step that reads the dimensions where they first appear.

That step is `onnx_light:Dims`. Its attribute `program` holds, for each element of the result, the number of
terms and then for each term its coefficient, its number of factors, and an (input, axis) pair a factor.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_light import Dim, DType, Editor, Node, Schema, Symbolic, Trait, Value

DOMAIN = "onnx_light"
SCHEMA = Schema(
    "Dims", DOMAIN, lambda node: [(DType.INT64, node.attributes["shape"])], traits=Trait.SHAPE_ONLY
)


class DimensionSource:
    """Knows for each symbolic size the first value that has it as an axis."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._origins: dict[str, tuple[Value, int]] = {}
        self._made: dict[tuple[tuple[Dim | None, ...], bool], Value] = {}

    def record(self, value: Value) -> None:
        """Call this for the values of the graph in running order."""
        for axis, dim in enumerate(value.shape or ()):
            if isinstance(dim, Symbolic) and (symbol := dim.symbol) and not self._origin(symbol):
                self._origins[symbol] = value, axis

    def _is_computed(self, value: Value) -> bool:
        return value.producer is None or value.producer in self._editor

    def _origin(self, symbol: str) -> tuple[Value, int] | None:
        origin = self._origins.get(symbol)
        return origin if origin and self._is_computed(origin[0]) else None

    def read_from_origins(self, node: Node) -> bool:
        """Replaces a Dims node that would otherwise keep a Transpose alive, and returns whether it did."""
        result = node.outputs[0]
        transposed = [
            value
            for value in node.inputs
            if value and value.producer and value.producer.op_type == "Transpose"
        ]
        if not transposed or result.elements is None:
            return False
        new = self.tensor(result.elements, scalar=not result.shape)
        return new is not None and new is not result and self._editor.replace(result, new)

    def tensor(self, dims: Sequence[Dim | None], *, scalar: bool = False) -> Value | None:
        """Returns an int64 value that holds these sizes, or None if no recorded value gives one of them."""
        shape = () if scalar else (len(dims),)
        if all(isinstance(dim, int) for dim in dims):
            return Value.of(np.array(dims, np.int64).reshape(shape))
        key = tuple(dims), scalar
        if key in self._made and self._is_computed(self._made[key]):
            return self._made[key]
        inputs: dict[Value, int] = {}
        program: list[int] = []
        for dim in dims:
            if dim is None:
                return None
            terms = sorted(dim.terms) if isinstance(dim, Symbolic) else [((), int(dim))]
            program.append(len(terms))
            for symbols, coefficient in terms:
                program += coefficient, len(symbols)
                for symbol in symbols:
                    if not (origin := self._origin(symbol)):
                        return None
                    value, axis = origin
                    program += inputs.setdefault(value, len(inputs)), axis
        made = self._made[key] = self._editor.op("Dims", *inputs, domain=DOMAIN, program=program, shape=shape)
        self._editor.assume(made, shape, dims)
        return made
