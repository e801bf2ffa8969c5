"""The table of operators, and the checks on a node that every way of running one shares."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from onnx_light import DType

from . import _compute
from ._compute import Array
from ._formulas import FORMULAS

DOMAIN = "yaourt.ortops.fused_kernel.cuda"
FLOATS = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT, DType.DOUBLE)

_KINDS: dict[type, tuple[type, str]] = {
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    str: (str, "a string"),
}
_CHOICES: dict[str, tuple[object, ...]] = {
    "side": ("left", "right"),
    "reduction": ("add", "none", "mul", "min", "max"),
    "negative": (0, 1),
    "transposeMiddle": (0, 1),
}


class Operator:
    """One operator. Its inputs and attributes are those of the Python function that defines it."""

    def __init__(self, name: str, definition: Callable[..., Any]) -> None:
        self.name = name
        self.outputs = 2 if name.endswith("SharedInput") else 1
        parameters = list(inspect.signature(definition).parameters.values())
        self._compute = definition
        if name in FORMULAS:
            del parameters[0]  # the builder
            self._compute = partial(_compute.elementwise, definition)
        inputs = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.inputs = len(inputs)
        self._required = sum(p.default is p.empty for p in inputs)
        self._defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def check(self, present: Sequence[bool], outputs: int, attributes: Mapping[str, Any]) -> None:
        """Raises ValueError unless a node with these inputs, outputs and attributes is well formed."""
        if not self._required <= len(present) <= self.inputs or not all(present[: self._required]):
            counts = " or ".join(map(str, range(self._required, self.inputs + 1)))
            omitted = "" if all(present) else f" with {present.count(False)} omitted"
            raise ValueError(f"expected {counts} input(s), got {len(present)}{omitted}")
        if not 1 <= outputs <= self.outputs:
            raise ValueError(f"expected {self.outputs} output(s), got {outputs}")
        for name, value in attributes.items():
            if name not in self._defaults:
                raise ValueError(
                    f"unknown attribute {name!r}; it takes {', '.join(self._defaults) or 'none'}"
                )
            kind, described = _KINDS[type(self._defaults[name])]
            if not isinstance(value, kind):
                raise ValueError(f"expected {described} for attribute {name!r}, got {value!r}")
            if name in _CHOICES and value not in _CHOICES[name]:
                raise ValueError(f"expected one of {_CHOICES[name]} for attribute {name!r}, got {value!r}")

    def run(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Array, ...]:
        """Computes all the outputs of a node that passed `check`."""
        for x in inputs:
            if x is not None and not isinstance(x, np.ndarray | np.generic):
                raise ValueError(f"expected tensors, got a {type(x).__name__}")
        with np.errstate(all="ignore"):
            result = self._compute(*(x if x is None else np.asarray(x) for x in inputs), **attributes)
        return result if isinstance(result, tuple) else (result,)


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    **FORMULAS,
    "Transpose2DCastFP16": partial(_compute.transpose_cast, np.float16),
    "Transpose2DCastFP32": partial(_compute.transpose_cast, np.float32),
    "Rotary": _compute.rotary,
    "TriMatrix": _compute.tri_matrix,
    "ScatterNDOfShape": _compute.scatter,
    "MaskedScatterNDOfShape": _compute.masked_scatter,
}
OPERATORS = {name: Operator(name, definition) for name, definition in _DEFINITIONS.items()}
