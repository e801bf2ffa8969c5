"""How a kernel declares what can be tuned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._errors import InputError


@dataclass(frozen=True)
class Parameter:
    """An integer that the kernel reads from `node.tuning`."""

    name: str
    default: int
    minimum: int = 1
    maximum: int = 2**31 - 1
    candidates: Sequence[int] = ()
    """The values that calibration tries."""

    def __post_init__(self) -> None:
        for value in (self.default, *self.candidates):
            if not self.minimum <= value <= self.maximum:
                raise InputError(f"{self.name}: {value} is outside {self.minimum} to {self.maximum}")


@dataclass(frozen=True)
class Workload:
    """One node to calibrate on. Its inputs are random, of the element type that is being tuned."""

    inputs: Sequence[Sequence[int]]
    """Their shapes."""
    constants: Sequence[int] = ()
    """The positions of those that are initializers."""
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuning:
    parameters: Sequence[Parameter]
    workloads: Sequence[Workload] = ()
    abi: int = 1
    """Raise it when the parameters change meaning; values tuned for another are ignored."""
    shared_with: str = ""
    """The `domain:Op` of the kernel in the same library whose tuned values this one reads."""
