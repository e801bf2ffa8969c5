"""The record of an operator: everything about it but how it is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from .._base.dtypes import DType
from .._graph import Dim, Node, Trait, Value

OutputType: TypeAlias = tuple[DType, Sequence[Dim | None] | None]
Shapes: TypeAlias = Sequence[tuple[int, ...]]

CANNOT_TELL = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What a rule raises when it knows too little, or meets a malformed node whose kernel will report it."""


@dataclass(frozen=True)
class Schema:
    """The record of one operator. It lets the kernels after the operator be chosen by type, and fused."""

    op_type: str
    domain: str
    infer: Callable[[Node], Sequence[OutputType]]
    """Gives (dtype, shape) for every output that the operator can have; None is an unknown shape or size.

    The answer must hold in every run that does not fail, also where a symbolic size is 0 or 1.
    """
    expand: Callable[[Node, Callable[..., Value]], Sequence[Value] | None] | None = None
    """Builds the outputs from standard operators with `op(op_type, *inputs, **attributes)`, or gives None.

    Where the operator has no kernel, this takes the node's place when the model loads.
    """
    _: KW_ONLY
    traits: Trait = Trait.NONE
    attributes: Mapping[str, Any] | None = None
    """The name and default of each attribute, for an operator that `onnx.defs` lacks.

    A default of None means that there is none. Without this mapping, any attribute is accepted.
    """
    attribute_kinds: Mapping[str, str] | None = None
    """ONNX's name for the kind, such as "INTS", of each attribute whose default does not show it."""
    elements: Callable[[Node], Sequence[Dim | None]] | None = None
    """Gives the first output's contents where it is a short INT64 or BOOL vector, such as a shape."""
    multiply_adds: Callable[[Node, Shapes, Shapes], int] | None = None
    """Counts the work of one run from the real shapes of the inputs and outputs, for `profile`."""
    cases: Callable[[Any], Iterable[tuple[Sequence[Any], dict[str, Any]]]] | None = None
    """Gives the inputs and attributes on which `check` tries a kernel. Only the core's records have it."""
    unsupported: Callable[[Node], str | None] | None = None
    """Names an option of a node that the core lacks, and what to do. Only the core's records have it."""
