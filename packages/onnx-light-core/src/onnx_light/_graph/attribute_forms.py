"""Gives each attribute one type and one spelling, so that rules, fusions and kernels all read it alike."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._base.errors import ModelError
from .definitions import definition
from .graph import Graph, Node

# By ONNX's name for a kind of attribute: the Python type of its value, and that of its items if it is a list.
_PYTHON_TYPES: dict[str, tuple[type, type | None]] = {
    "INT": (int, None),
    "FLOAT": (float, None),
    "STRING": (str, None),
    "TENSOR": (np.ndarray, None),
    "GRAPH": (Graph, None),
    "INTS": (list, int),
    "FLOATS": (list, float),
    "STRINGS": (list, str),
}
# Exporters write these as empty lists where they mean to leave them out.
_ABSENT_IF_EMPTY = frozenset(
    ["axes", "dilations", "kernel_shape", "output_padding", "output_shape", "pads", "split", "strides"]
)


@functools.lru_cache(maxsize=4096)
def _defined(domain: str, op_type: str, opset: int) -> tuple[dict[str, str], frozenset[str]]:
    """Returns the kind of each attribute that ONNX defines, and the names of those that may be dropped."""
    found = definition(domain, op_type, opset)
    if found is None:
        return {}, _ABSENT_IF_EMPTY if domain == "com.microsoft" else frozenset()
    optional = found.kinds.keys() - {*found.required_attributes, *found.defaults}
    return dict(found.kinds), _ABSENT_IF_EMPTY.intersection(optional)


def normalize_attributes(node: Node) -> None:
    """Refuses an attribute of the wrong type. One with an unknown name is left for the chooser to judge."""
    kinds, absent_if_empty = _defined(node.domain, node.op_type, node.opset)
    attributes = node.attributes
    for name, value in list(attributes.items()):
        if type(value) is list and not value and name in absent_if_empty:
            del attributes[name]
        elif name in kinds:
            attributes[name] = as_kind(node, name, kinds[name])
    if "auto_pad" in attributes and ("auto_pad" in kinds or node.domain == "com.microsoft"):
        _normalize_padding(node)


def kind_of(value: Any) -> str | None:
    """Returns ONNX's name for the kind of attribute that holds such a value, or None if it is unclear."""
    first_item = next(iter(value), None) if isinstance(value, (list, tuple)) else None
    types = (type(value), None) if first_item is None else (list, type(first_item))
    return next((kind for kind, wanted in _PYTHON_TYPES.items() if wanted == types), None)


def as_kind(node: Node, name: str, kind: str) -> Any:
    """Returns the attribute's value as this kind. A whole number may stand for a float."""
    value = node.attributes[name]
    if kind not in _PYTHON_TYPES:
        return value
    wanted, wanted_item = _PYTHON_TYPES[kind]
    has_other_items = isinstance(value, list) and value and type(value[0]) is not wanted_item
    if type(value) is wanted and not has_other_items:
        return value
    found = kind_of(value)
    if (found, kind) == ("INT", "FLOAT"):
        return float(np.float32(value))
    if (found, kind) == ("INTS", "FLOATS"):
        return np.array(value, np.float32).tolist()
    raise ModelError(f"{node}: attribute {name!r} must be {kind}" + (f", and is {found}" if found else ""))


def _normalize_padding(node: Node) -> None:
    attributes = node.attributes
    if attributes["auto_pad"] == "":
        attributes["auto_pad"] = "NOTSET"
    if attributes["auto_pad"] == "NOTSET" or not isinstance(attributes.get("pads"), list):
        return
    # A pool goes by auto_pad, as in onnxruntime. On a convolution, runtimes disagree or refuse.
    if any(attributes.pop("pads")) and not node.op_type.endswith("Pool"):
        raise ModelError(
            f"{node} has both 'pads' and auto_pad={attributes['auto_pad']!r}; remove one of them"
        )
