"""Applies an operator's record to a node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from .._base.dtypes import DType
from .._base.errors import ModelError, describe
from .._contract.catalog import Operator
from .._contract.schema import CANNOT_TELL, Schema
from .._graph import Dim, Node, Shape, Symbolic, Trait, Value
from .._graph.definitions import definition
from . import elements
from .guards import Guards, active_guards
from .signatures import checked_dtypes

_VARIADIC = 64  # An operator that allows this many outputs allows any number.


def _with_symbols(partial: Sequence[Dim | None] | None, before: Shape | None) -> Shape | None:
    """Returns the shape in which each unknown size keeps what it was before, or else gets a new symbol."""
    if partial is None or partial == before:
        return before
    if before is not None and len(before) == len(partial):
        partial = [old if dim is None else dim for dim, old in zip(partial, before, strict=True)]
    return tuple([dim if type(dim) is int and dim >= 0 else _size(dim) for dim in partial])


def _size(dim: Dim | None) -> Dim:
    if isinstance(dim, Symbolic):
        return dim
    if dim is None or dim < 0:
        return Symbolic.fresh()
    return int(dim)


def _fits_int64(element: Dim | None) -> bool:
    return not isinstance(element, int) or -(2**63) <= element < 2**63


def _shape_slices(scan: Node, given: Sequence[Value | None], inner: Sequence[Value]) -> None:
    """Gives the inputs of a Scan's body that are slices of a sequence their shapes."""
    axes = scan.attribute("scan_input_axes") or [0] * min(scan.attribute("num_scan_inputs") or 0, len(inner))
    for sequence, item, axis in zip(reversed(given), reversed(inner), reversed(axes), strict=False):
        shape = sequence.shape if sequence else None
        if shape and -len(shape) <= axis < len(shape):
            item.shape = tuple(size for index, size in enumerate(shape) if index != axis % len(shape))


def _traits(node: Node, schema: Schema) -> Trait:
    traits = schema.traits
    if node.opset < 7 and not node.domain and len(node.inputs) > 1:
        traits &= ~Trait.ELEMENT_WISE  # Operands did not yet line up as NumPy's do.
    for graph in node.subgraphs():
        if any(Trait.RANDOM in inner.traits for inner in graph.nodes):
            traits |= Trait.RANDOM
    return traits


class Inference:
    """The inference of one graph and its subgraphs.

    `guardable` are the inputs whose sizes the plan can check before a run. See `guards.guard_nonzero`.
    """

    def __init__(
        self, schema_of: Callable[[Operator], Schema | None], guardable: Iterable[Value] = ()
    ) -> None:
        self.schema_of = schema_of
        self.on_mistake: Callable[[Node, Exception], object] = lambda node, error: None
        """It is called when a schema's rule raises, after which less is known of the outputs."""
        self._guards = Guards(guardable)
        self._output_counts: dict[tuple[str, str], int] = {}  # of the operators that ONNX does not define

    @property
    def nonzero(self) -> set[Symbolic]:
        """The input sizes that the inferred shapes take to be at least 1."""
        return self._guards.nonzero

    def max_outputs(self, node: Node) -> int:
        """Returns how many outputs a kernel may return for this node."""
        declared = definition(node.domain, node.op_type, node.opset)
        if declared is None:
            return max(len(node.outputs), self._output_counts.get((node.domain, node.op_type), 0))
        return declared.max_outputs if declared.max_outputs < _VARIADIC else len(node.outputs)

    def unsupported(self, node: Node) -> str | None:
        """Returns why the core cannot compute this node of an operator that it has, or None."""
        schema = self.schema_of((node.domain, node.op_type))
        return schema.unsupported(node) if schema and schema.unsupported else None

    def enter(self, node: Node) -> None:
        """Tells a node's subgraphs what is known of their inputs. It comes before they are inferred."""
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
            if node.op_type == "Scan" and node.opset >= 9 and len(own) == len(graph.inputs):
                _shape_slices(node, own, graph.inputs)

    def recall(self, node: Node) -> None:
        """Learns what `infer` would of a node whose outputs are known already. It leaves those alone."""
        outputs = [Value(value.name, value.dtype) for value in node.outputs]
        twin = Node(node.name, node.domain, node.op_type, node.opset, node.inputs, outputs, node.attributes)
        if not node.captures and not any(map(callable, node.attributes.values())):  # Bodies are plans by now.
            self.infer(twin)
            node.defaults = twin.defaults

    def infer(self, node: Node) -> None:
        """Sets what is known of the outputs. An annotated dtype stays where nothing else is known."""
        declared = definition(node.domain, node.op_type, node.opset)
        if declared is not None:
            for output, dtype in zip(node.outputs, checked_dtypes(node, declared), strict=True):
                output.dtype = dtype or output.dtype
        key = node.domain, node.op_type
        schema = self.schema_of(key)
        if schema is None:
            return
        node.traits = _traits(node, schema)
        if schema.attributes is not None:
            node.defaults = schema.attributes
        token = active_guards.set(self._guards)
        try:
            found = schema.infer(node)
            if declared is None:
                found = list(found)
                self._output_counts[key] = max(len(found), self._output_counts.get(key, 0))
            for output, (dtype, shape) in zip(node.outputs, found, strict=False):
                if dtype:
                    output.dtype = DType(dtype)
                output.shape = _with_symbols(shape, output.shape)
            if schema.elements is not None:
                first = node.outputs[0]
                if first.dtype in elements.DTYPES and first.rank in (0, 1):
                    _set_elements(first, schema.elements(node))
        except CANNOT_TELL as error:
            self.on_mistake(node, error)
        except Exception as error:
            raise ModelError(f"the schema of {node} failed: {describe(error)}") from error
        finally:
            active_guards.reset(token)


def _set_elements(value: Value, found: Sequence[Dim | None]) -> None:
    if len(found) == len(elements.elements_of(value)) and all(map(_fits_int64, found)):
        value.elements = tuple(found)
