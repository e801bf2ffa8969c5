"""Replaces an operator that the core computes in NumPy by its expansion, if that is all native."""

from __future__ import annotations

from onnx_light import DType, Editor, Node

_CORE = "onnx_light"


def expand_to_native(editor: Editor, node: Node) -> list[Node]:
    """Returns the nodes that took this one's place, in running order, or none if it stays."""
    if not editor.can_expand(node):
        return []
    if any(value.dtype in (DType.FLOAT16, DType.BFLOAT16) for value in node.outputs):
        return []  # Each step would round.
    if any(value is not None and not value.dtype for value in node.inputs):
        return []  # No native kernel takes a value of unknown type.
    kernel = editor.kernel(node)
    if kernel is None or kernel.native or kernel.library != _CORE:
        return []
    results = editor.expand(node)
    if results is None or len(results) < len(node.outputs):
        return []
    results = results[: len(node.outputs)]
    steps = editor.unattached(results)
    is_native = all(found and found.native for found in map(editor.kernel, steps))
    return steps if is_native and editor.replace(node.outputs, results) else []


def expand_all_to_native(editor: Editor) -> None:
    for node in editor.nodes():
        expand_to_native(editor, node)
