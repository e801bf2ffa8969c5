"""The declared types of a model's inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass

from .._base.dtypes import DType


@dataclass(frozen=True)
class ValueType:
    """The type of an input or an output."""

    kind: str = "unknown"
    """tensor, seq, map, optional or unknown."""
    dtype: DType = DType.UNDEFINED
    """Of a tensor's elements, or of a map's keys."""
    shape: tuple[int | str | None, ...] | None = None
    element: ValueType | None = None

    def __str__(self) -> str:
        name = self.dtype.name.lower()
        if self.kind == "map":
            return f"map({name},{self.element})"
        return self.kind if self.kind == "unknown" else f"{self.kind}({self.element or name})"
