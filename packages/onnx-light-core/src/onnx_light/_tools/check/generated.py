"""The cases that a kernel gets beyond ONNX's own. They are the same on every run."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import defs

from ..._base.dtypes import DType
from ..._builtin.operators import all_schemas
from ..._builtin.operators._cases import BROADCASTS, SHAPES, Maker
from ..._contract.kernel import Kernel
from .case import Case, node_case, with_weights

_NAMES = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT64 INT32 INT16 INT8 UINT64 UINT32 UINT16 UINT8 BOOL"
_TYPES = [DType[name] for name in _NAMES.split()]
_OLDEST = 7  # before it, broadcasting followed other rules
_SAMPLED = 6  # cases of a family for each older opset
_MOST_INPUTS = 5

FAMILIES = {schema.op_type: schema.cases for schema in all_schemas() if schema.cases and not schema.domain}
"""The standard operators whose records have edge cases."""
MICROSOFT = "com.microsoft"
MICROSOFT_FAMILIES = {
    schema.op_type: schema.cases for schema in all_schemas() if schema.cases and schema.domain == MICROSOFT
}


def seeded(*key: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


@functools.cache
def _versions() -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            found.setdefault(schema.name, []).append(schema.since_version)
    return found


def _opsets(kernel: Kernel) -> list[int]:
    """Returns an opset for each version of the operator that the kernel claims, newest first."""
    starts = {max(version, kernel.since, _OLDEST) for version in _versions().get(kernel.op_type, ())}
    known = range(_OLDEST, defs.onnx_opset_version() + 1)
    return sorted((opset for opset in starts if opset in known and kernel.covers(opset)), reverse=True)


def _data_types(kernel: Kernel, definition: Any) -> list[DType]:
    """Returns the types to try. They are those of the first input that allows several, as Where's second."""
    position = next((i for i, formal in enumerate(definition.inputs) if len(formal.types) > 1), 0)
    allowed = definition.inputs[position].types
    dtypes = [dtype for dtype in _TYPES if f"tensor({dtype.name.lower()})" in allowed]
    if kernel.dtypes is None or position > 0:
        return dtypes
    return [dtype for dtype in dtypes if dtype in kernel.dtypes]


def family_cases(kernel: Kernel) -> Iterator[Case]:
    """At the newest opset the main type gets every case and the others half. Older opsets get a sample."""
    op_type = kernel.op_type
    if kernel.domain or op_type not in FAMILIES:
        return
    for age, opset in enumerate(_opsets(kernel)):
        definition: Any = defs.get_schema(op_type, opset)
        dtypes = _data_types(kernel, definition)
        for dtype in dtypes[:1] if age else dtypes:
            calls = list(FAMILIES[op_type](Maker(opset, dtype, seeded(op_type, opset, dtype.name))))
            step = 1 if dtype == dtypes[0] else 2
            if age:
                step = max(1, len(calls) // _SAMPLED)
            # The sample is counted from the end, where the special values are.
            for inputs, attributes in reversed(calls[::-step]):
                settings = {name: value for name, value in attributes.items() if name != "outputs"}
                if all(name in definition.attributes for name in settings):
                    case = node_case("", op_type, opset, inputs, settings, attributes.get("outputs", 1))
                    yield from with_weights(case) if dtype == dtypes[0] else [case]


def microsoft_cases(op_type: str, dtype: DType) -> Iterator[Case]:
    """Yields the cases in the record of a com.microsoft operator, if it has any."""
    family = MICROSOFT_FAMILIES.get(op_type)
    for inputs, attributes in family(Maker(1, dtype, seeded(op_type, dtype.name))) if family else ():
        settings = {name: value for name, value in attributes.items() if name != "outputs"}
        yield from with_weights(
            node_case(MICROSOFT, op_type, 1, inputs, settings, attributes.get("outputs", 1))
        )


def custom_cases(kernel: Kernel, defined: Callable[[Case], bool]) -> Iterator[Case]:
    """Yields cases for an operator outside ONNX, whose rules are unknown.

    They are those of its record, its tuning workloads, and element-wise inputs in each number for which it is
    `defined`.
    """
    floats = [dtype for dtype in _TYPES[:3] if dtype in (kernel.dtypes or _TYPES)]
    for dtype in floats or [dtype for dtype in _TYPES if dtype in (kernel.dtypes or ())][:1]:
        make = Maker(kernel.since, dtype, seeded(kernel.op_type, dtype.name))
        case = functools.partial(node_case, kernel.domain, kernel.op_type, kernel.since)
        if kernel.domain == MICROSOFT:
            yield from microsoft_cases(kernel.op_type, dtype)
        for workload in kernel.tuning.workloads if kernel.tuning else ():
            inputs = [make(*shape) for shape in workload.inputs]
            yield case(inputs, workload.attributes, constants=workload.constants)
        for count, outputs in itertools.product(range(1, _MOST_INPUTS + 1), (3, 2, 1)):
            if defined(case([make(3) for _ in range(count)], {}, outputs)):
                for shape in SHAPES:
                    yield case([make(*shape) for _ in range(count)], {}, outputs)
                for left, right in BROADCASTS if count > 1 else ():
                    inputs = [make(*left), *(make(*right) for _ in range(count - 1))]
                    yield replace(case(inputs, {}, outputs), guessed=True)
                break
