"""Applies the rules and the plugins' schemas to a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._base.dtypes import DType
from .._base.errors import ModelError, describe
from .._contract.schema import Schema
from .._graph import Dim, Graph, Node, Shape, Symbolic, Trait, Value
from . import elements, shapes
from .signatures import CHOSEN_DTYPE, checked_dtypes, signature

# A rule that meets a malformed node raises one of these. The node's kernel will say what is wrong.
_CANNOT_TELL = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def _settled(guess: Sequence[Dim | None] | None, before: Shape | None = None) -> Shape | None:
    """An unknown size gets a new symbol, or keeps the one it had."""
    if guess is None or guess == before:
        return before
    if before is not None and len(before) == len(guess):
        guess = [old if dim is None else dim for dim, old in zip(guess, before, strict=True)]
    return tuple([dim if type(dim) is int and dim >= 0 else _size(dim) for dim in guess])


def _size(dim: Dim | None) -> Dim:
    return (
        dim if isinstance(dim, Symbolic) else int(dim) if dim is not None and dim >= 0 else Symbolic.fresh()
    )


def _merged(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return _settled([x if x == y else None for x, y in zip(a, b, strict=True)])


def _traits(node: Node, schema: Schema | None) -> Trait:
    traits = schema.traits if schema else Trait.NONE
    if not node.domain:
        traits |= shapes.TRAITS.get(node.op_type, Trait.NONE)
        if node.opset < 7 and (node.attributes.get("broadcast") or node.op_type == "PRelu"):
            traits &= ~Trait.ELEMENT_WISE  # Its operands do not line up as NumPy's do.
    for graph in node.subgraphs():
        if any(Trait.RANDOM in inner.traits for inner in graph.nodes):
            traits |= Trait.RANDOM
    return traits


class Inference:
    def __init__(self, schemas: Mapping[tuple[str, str], Schema]) -> None:
        self.schemas = schemas
        self._schema_outputs: dict[tuple[str, str], int] = {}

    def max_outputs(self, node: Node) -> int:
        """How many outputs a kernel may return for this node."""
        declared = signature(node.domain, node.op_type, node.opset)
        if declared is not None and declared.max_outputs < 64:  # the variadic ones must be exact
            return declared.max_outputs
        return max(len(node.outputs), self._schema_outputs.get((node.domain, node.op_type), 0))

    def enter(self, node: Node) -> None:
        """Tells a node's subgraphs what is known of their inputs. Comes before they are inferred."""
        own = node.inputs[: len(node.inputs) - node.captures]
        for graph in node.subgraphs():
            for index, inner in graph.captured.items():
                outer = node.input(len(own) + index)
                inner.dtype, inner.shape = outer.dtype, outer.shape
            if node.domain or node.op_type not in ("Loop", "Scan"):
                continue
            given = [value.dtype if value else DType.UNDEFINED for value in own]
            if node.op_type == "Loop":
                given[:2] = DType.INT64, DType.BOOL
            for inner, dtype in zip(reversed(graph.inputs), reversed(given), strict=False):
                inner.dtype = dtype or inner.dtype

    def infer(self, node: Node) -> None:
        """Sets what is known of the outputs. An annotated dtype stays where nothing else is known."""
        declared = signature(node.domain, node.op_type, node.opset)
        if declared is not None:
            for output, dtype in zip(node.outputs, checked_dtypes(node, declared), strict=True):
                output.dtype = dtype or output.dtype
        schema = self.schemas.get((node.domain, node.op_type))
        node.traits = _traits(node, schema)
        if schema:
            self._apply(schema, node)
        elif declared is not None and not node.domain and node.outputs:
            if subgraphs := node.subgraphs():
                self._control_flow(node, subgraphs)
            else:
                self._standard(node)

    def _apply(self, schema: Schema, node: Node) -> None:
        try:
            found = [(DType(dtype), _settled(shape)) for dtype, shape in schema.infer(node)]
        except _CANNOT_TELL:
            return
        except Exception as error:
            raise ModelError(f"the schema of {node} failed: {describe(error)}") from error
        key = node.domain, node.op_type
        self._schema_outputs[key] = max(len(found), self._schema_outputs.get(key, 0))
        for output, (dtype, shape) in zip(node.outputs, found, strict=False):
            output.dtype, output.shape = dtype or output.dtype, shape

    def _standard(self, node: Node) -> None:
        op_type, first = node.op_type, node.outputs[0]
        try:
            if op_type in CHOSEN_DTYPE:
                first.dtype = DType(CHOSEN_DTYPE[op_type](node)) or first.dtype
            if op_type in shapes.ALL_OUTPUTS:
                for output, guess in zip(node.outputs, shapes.ALL_OUTPUTS[op_type](node), strict=False):
                    output.shape = _settled(guess, output.shape)
            elif op_type in shapes.RULES:
                first.shape = _settled(shapes.RULES[op_type](node), first.shape)
            if first.dtype in elements.DTYPES and first.rank in (0, 1):
                found = elements.RULES[op_type](node)
                if len(found) == len(elements.elements_of(first)) and all(map(_fits, found)):
                    first.elements = found
        except _CANNOT_TELL:
            pass

    def _control_flow(self, node: Node, subgraphs: list[Graph]) -> None:
        results: list[Value] = subgraphs[0].outputs[1 if node.op_type == "Loop" else 0 :]
        if node.op_type not in ("If", "Loop", "Scan"):
            return
        for output, result in zip(node.outputs, results, strict=False):
            output.dtype = result.dtype or output.dtype
        if node.op_type == "If":
            for output, a, b in zip(node.outputs, results, subgraphs[-1].outputs, strict=False):
                output.shape = _merged(a.shape, b.shape)
                if a.dtype != b.dtype:
                    output.dtype = DType.UNDEFINED


def _fits(element: Dim | None) -> bool:
    return not isinstance(element, int) or -(2**63) <= element < 2**63
