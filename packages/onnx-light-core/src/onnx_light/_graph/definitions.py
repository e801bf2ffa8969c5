"""What ONNX defines for an operator: its operands and its attributes.

Importing `onnx` and registering its operators takes longer than loading most small models. So the facts for
the opsets that the core knows are in `definitions.tsv`, which `ci/operator_table.py` writes.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.dtypes import DType

NO_DEFAULTS: Mapping[str, Any] = MappingProxyType({})
TABLE = Path(__file__).with_name("definitions.tsv")

# The newest opset of each domain that the core's kernels, records and rewrites were written for.
WRITTEN_FOR = {
    "": 29,
    "ai.onnx.ml": 5,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
    "com.microsoft": 1,
}


class Definition(NamedTuple):
    """One version of an operator."""

    inputs: Sequence[str | None]
    """Type variables. The last one repeats, and is None if its repeats may differ."""
    outputs: Sequence[str | None]
    fixed: Mapping[str, int]
    """The variables that allow one type only, with the number of that type."""
    required_inputs: Sequence[int]
    max_inputs: int
    max_outputs: int
    kinds: Mapping[str, str]
    """ONNX's name for the kind of each attribute, such as "INTS"."""
    required_attributes: Sequence[str]
    defaults: Mapping[str, Any]
    """They have the form that `Node.attributes` uses."""


@functools.cache
def _table() -> dict[str, dict[str, str]]:
    """Returns the versions of each operator, by domain and name, as JSON. Each starts with its opset."""
    table: dict[str, dict[str, str]] = {}
    for line in TABLE.read_bytes().decode().splitlines():
        op_type, domain, versions = line.split("\t")
        table.setdefault(domain, {})[op_type] = versions
    return table


@functools.lru_cache(maxsize=4096)
def definition(domain: str, op_type: str, opset: int) -> Definition | None:
    """Returns None if ONNX does not define the operator at this opset."""
    if domain in _table() and opset > WRITTEN_FOR[domain]:
        return _installed_definition(domain, op_type, opset)
    for since, *fields in json.loads(_table().get(domain, {}).get(op_type, "[]")):  # The newest is first.
        if since <= opset:
            return Definition(*fields)
    # A later onnx may have a new domain, and a program that has imported it may have registered operators.
    if (domain.startswith("ai.onnx") and domain not in _table()) or "onnx.defs" in sys.modules:
        return _installed_definition(domain, op_type, opset)
    return None


def onnx_defaults(domain: str, op_type: str, opset: int) -> Mapping[str, Any]:
    """Returns the default of each attribute that has one."""
    found = definition(domain, op_type, opset)
    return NO_DEFAULTS if found is None else found.defaults


def onnx_schema(domain: str, op_type: str, opset: int) -> Any:
    """Returns the installed onnx's `OpSchema`, or None if that does not define the operator at this opset."""
    from onnx import defs

    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def newest_opset(domain: str) -> int | None:
    """Returns the last opset of this domain that the installed onnx describes, or None if it has none."""
    from onnx import defs

    opsets = defs.C.schema_version_map().get(domain)
    return None if opsets is None else int(opsets[1])


def _installed_definition(domain: str, op_type: str, opset: int) -> Definition | None:
    schema = onnx_schema(domain, op_type, opset)
    return None if schema is None else from_schema(schema)


def from_schema(schema: Any) -> Definition:
    from onnx.helper import get_attribute_value

    inputs, outputs, attributes = schema.inputs, schema.outputs, dict(sorted(schema.attributes.items()))
    fixed = {}
    for formal in (*inputs, *outputs):
        (only, *others) = formal.types
        if not others and only.startswith("tensor("):
            name = only.removeprefix("tensor(").removesuffix(")").upper()
            fixed[formal.type_str] = int(DType.__members__.get(name, DType.UNDEFINED))
    leading = inputs[: schema.min_input]
    return Definition(
        inputs=[formal.type_str if formal.is_homogeneous else None for formal in inputs],
        outputs=[formal.type_str if formal.is_homogeneous else None for formal in outputs],
        fixed=fixed,
        required_inputs=[i for i, formal in enumerate(leading) if formal.option.name != "Optional"],
        max_inputs=schema.max_input,
        max_outputs=schema.max_output,
        kinds={name: attribute.type.name for name, attribute in attributes.items()},
        required_attributes=[name for name, attribute in attributes.items() if attribute.required],
        defaults={
            name: _decoded(get_attribute_value(attribute.default_value))
            for name, attribute in attributes.items()
            if attribute.default_value.type
        },
    )


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
