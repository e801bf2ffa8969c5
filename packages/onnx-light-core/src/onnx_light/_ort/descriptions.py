"""How onnxruntime describes a model and its inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass

from .._graph import ValueType


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it, and for an output with what inference adds."""

    __module__ = "onnx_light"  # Pickles name it so, also where the public name was never used.

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]


def node_arg(name: str, declared: ValueType) -> NodeArg:
    return NodeArg(name, str(declared), list(declared.shape or ()))


@dataclass(frozen=True)
class ModelMetadata:
    __module__ = "onnx_light"

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
