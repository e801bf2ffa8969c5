"""What a plugin says about an operator, as opposed to how it computes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .._base.dtypes import DType
from .._graph import Dim, Node, Trait, Value

OutputType: TypeAlias = tuple[DType, Sequence[Dim | None] | None]


@dataclass(frozen=True)
class Schema:
    """Lets the kernels after an operator that ONNX does not define be chosen by type, and fused."""

    op_type: str
    domain: str
    infer: Callable[[Node], Sequence[OutputType]]
    """Gives (dtype, shape) for every output that the operator can have; None is an unknown shape or size."""
    expand: Callable[[Node, Callable[..., Value]], Sequence[Value] | None] | None = None
    """Builds the outputs from standard operators with `op(op_type, *inputs, **attributes)`, or gives None."""
    traits: Trait = Trait.NONE
