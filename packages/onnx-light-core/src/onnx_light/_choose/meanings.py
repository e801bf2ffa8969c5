"""Whether the core knows what a node means: the version of its operator, and each of its attributes."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from .._base.errors import suggest
from .._graph import Node
from .._graph.definitions import WRITTEN_FOR, definition, newest_opset, onnx_schema

# The definitions of these allow attributes that they do not list. Python cannot read that flag from onnx.
ALLOW_OTHER_ATTRIBUTES = frozenset([("", "LayerNormalization"), ("", "SimplifiedLayerNormalization")])


def is_described(domain: str, opset: int) -> bool:
    """Returns whether the installed onnx knows this opset."""
    return opset <= (newest_opset(domain) or 0)


def version_doubt(domain: str, op_type: str, opset: int) -> str | None:
    """Returns why the operator may mean something else at this opset than the core takes it to, or None."""
    written_for = WRITTEN_FOR.get(domain)
    if written_for is None or opset <= written_for:
        return None
    name, newest = domain or "ai.onnx", newest_opset(domain)
    if newest is not None and opset > newest:
        return (
            f"the installed onnx describes {name} only up to opset {newest}; "
            "upgrade onnx and onnx-light, or export the model at an older opset"
        )
    before, now = (onnx_schema(domain, op_type, version) for version in (written_for, opset))
    if now is None or _meaning(before) != _meaning(now):
        return (
            f"onnx-light knows this operator only up to opset {written_for} of {name}; "
            "upgrade onnx-light, or export the model at an older opset"
        )
    return None


def _meaning(schema: Any) -> object:
    """Returns all of an operator's definition but the element types that it allows."""
    if schema is None:
        return None
    operands = [
        [(operand.name, operand.option, operand.description) for operand in side]
        for side in (schema.inputs, schema.outputs)
    ]
    attributes = {
        name: (found.type, found.required, found.description, found.default_value.SerializeToString())
        for name, found in schema.attributes.items()
    }
    return schema.doc, operands, attributes


@functools.lru_cache(maxsize=4096)
def onnx_attributes(domain: str, op_type: str, opset: int) -> frozenset[str] | None:
    """Returns the names of the operator's attributes, or None if ONNX does not define it."""
    # Optimizers write some operators into models of an opset from before ONNX had them.
    found = definition(domain, op_type, opset) or definition(
        domain, op_type, WRITTEN_FOR.get(domain, 2**31 - 1)
    )
    return None if found is None else frozenset(found.kinds)


def is_ignored(node: Node, attribute: str) -> bool:
    """Returns whether ONNX's checker and onnxruntime pass over this unknown attribute."""
    return attribute.startswith("__") or (node.domain, node.op_type) in ALLOW_OTHER_ATTRIBUTES


def opsets_with(node: Node, attribute: str) -> list[int]:
    """Returns the opsets at which ONNX gives the node's operator this attribute."""
    opsets = range(1, (newest_opset(node.domain) or 0) + 1)
    definitions = {opset: definition(node.domain, node.op_type, opset) for opset in opsets}
    return [opset for opset, found in definitions.items() if found and attribute in found.kinds]


def unknown_attribute_message(node: Node, attribute: str, known: Collection[str]) -> str:
    if opsets := opsets_with(node, attribute):
        return (
            f"{node} has the attribute {attribute!r}, which is for opsets {opsets[0]} to {opsets[-1]}, "
            f"and the node has {node.opset}"
        )
    listed = f" The operator has {', '.join(sorted(known))}." if known else " The operator has none."
    return f"{node} has the unknown attribute {attribute!r}.{suggest(attribute, known) or listed}"
