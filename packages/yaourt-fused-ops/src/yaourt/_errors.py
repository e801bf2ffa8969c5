"""Errors raised outside a session, where no runtime adds the node's name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx_light import Node, OnnxLightError

if TYPE_CHECKING:
    import onnx


class NodeError(OnnxLightError, ValueError):
    """A fused node is malformed, or its inputs do not fit it."""


def node_error(node: Node | onnx.NodeProto, cause: object) -> NodeError:
    label = repr(node.name) if node.name or isinstance(node, Node) else f"with outputs {list(node.output)}"
    return NodeError(f"{node.op_type} node {label}: {cause}")
