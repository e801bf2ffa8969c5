"""The attributes that ONNX defines for an operator."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

NO_DEFAULTS: Mapping[str, Any] = MappingProxyType({})


def onnx_definition(domain: str, op_type: str, opset: int) -> Any:
    """Returns the operator's `onnx.defs.OpSchema`, or None if ONNX does not define it at this opset."""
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


@functools.lru_cache(maxsize=4096)
def onnx_defaults(domain: str, op_type: str, opset: int) -> Mapping[str, Any]:
    """Returns the default of each attribute that has one, in the form that `Node.attributes` uses."""
    from onnx.helper import get_attribute_value

    definition = onnx_definition(domain, op_type, opset)
    if definition is None:
        return NO_DEFAULTS
    return {
        name: _decoded(get_attribute_value(attribute.default_value))
        for name, attribute in definition.attributes.items()
        if attribute.default_value.type
    }


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
