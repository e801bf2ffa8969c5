"""How a kernel declares what can be tuned."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import InputError


def _integers(what: str, values: Any) -> tuple[int, ...]:
    """Returns the values as integers that fit in int64, as which native kernels receive them."""
    try:
        found = tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"{what} must be integers, not {values!r}") from None
    if not all(-(2**63) <= value < 2**63 for value in found):
        raise InputError(f"{what} must fit in 64 bits, and are {values!r}")
    return found


def _all_of(kind: type, items: Any) -> tuple[Any, ...]:
    if not isinstance(items, Sequence) or not all(isinstance(item, kind) for item in items):
        raise InputError(f"expected a list of onnx_light.{kind.__name__}, got {items!r}")
    return tuple(items)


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
        if not isinstance(self.name, str) or not self.name or "=" in self.name:
            raise InputError(f"a parameter's name must be text without '=', not {self.name!r}")
        limits = _integers(
            f"the default and limits of {self.name}", (self.default, self.minimum, self.maximum)
        )
        object.__setattr__(self, "default", limits[0])
        object.__setattr__(self, "candidates", _integers(f"the candidates of {self.name}", self.candidates))
        for value in (self.default, *self.candidates):
            if not self.minimum <= value <= self.maximum:
                raise InputError(f"{self.name}: {value} is outside {self.minimum} to {self.maximum}")


@dataclass(frozen=True)
class Workload:
    """One node to calibrate on. Its inputs are random and positive, of the element type being tuned."""

    inputs: Sequence[Sequence[int]]
    """The shapes of its inputs."""
    constants: Sequence[int] = ()
    """The positions of the inputs that are initializers."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Sequence):
            raise InputError(f"a workload's inputs must be a list of shapes, not {self.inputs!r}")
        shapes = [_integers("the sizes of a workload's input", shape) for shape in self.inputs]
        if any(size < 0 for shape in shapes for size in shape):
            raise InputError(f"a workload's sizes cannot be negative: {self.inputs!r}")
        if not all(0 <= index < len(shapes) for index in _integers("a workload's constants", self.constants)):
            raise InputError(f"a workload has {len(shapes)} inputs, and its constants are {self.constants!r}")


@dataclass(frozen=True)
class Tuning:
    """A kernel's parameters, and what `onnx-light kernel --tune` calibrates them on."""

    parameters: Sequence[Parameter]
    workloads: Sequence[Workload] = ()
    abi: int = 1
    """Raise it when the parameters change meaning; values tuned for another are ignored."""
    shared_with: str = ""
    """The `domain:Op` of the kernel whose tuned values this one reads.

    The two must have the same library, implementation and `abi`.
    """

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", _all_of(Parameter, self.parameters))
        object.__setattr__(self, "workloads", _all_of(Workload, self.workloads))
        names = [parameter.name for parameter in self.parameters]
        if len(set(names)) != len(names):
            raise InputError(f"the names of the parameters must differ, and are {names}")
        if type(self.abi) is not int or self.abi < 1:
            raise InputError(f"a tuning ABI is a whole number from 1 up, not {self.abi!r}")
        if not isinstance(self.shared_with, str):
            raise InputError(f"shared_with must be a name such as 'ai.onnx:Gemm', not {self.shared_with!r}")
