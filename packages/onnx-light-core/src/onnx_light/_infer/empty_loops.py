"""The shapes of the scan outputs of a Loop or Scan that makes no trip."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph import Graph, Node, Shape, Symbolic
from .inference import Inference


def best_guess(inferred: Shape | None, declared: Sequence[object] | None) -> tuple[int, ...] | None:
    """Returns the shape of a scan output's item, with 0 for each size that is still open."""
    if declared is None or (inferred is not None and len(inferred) != len(declared)):
        declared = inferred
    if declared is None:
        return None
    pairs = zip(inferred or [None] * len(declared), declared, strict=True)
    return tuple(next((dim for dim in pair if isinstance(dim, int)), 0) for pair in pairs)


def settle_empty_shapes(node: Node, inference: Inference) -> None:
    """Fixes the shapes that a Loop gives for no trip, before its body is told the carried values' shapes.

    onnxruntime goes by the body's own declarations too, and models are written for its result.
    """
    body = node.attributes.get("body")
    if not isinstance(body, Graph) or body.empty_shapes is not None:
        return
    _guess_scanned_shapes(node, inference)
    if (node.domain, node.op_type) == ("", "Loop"):
        outputs = list(zip(body.outputs, body.declared_shapes, strict=False))[len(body.inputs) - 1 :]
        body.empty_shapes = [best_guess(value.shape, declared) for value, declared in outputs]


def _guess_scanned_shapes(node: Node, inference: Inference) -> None:
    """Completes the body's `declared_shapes` by inferring it from the shapes that it declares for its inputs.

    onnxruntime does the same. A carried value may outgrow its declared shape, so no value keeps the guess.
    """
    body = node.attributes.get("body")
    if node.domain or node.op_type not in ("Loop", "Scan") or not isinstance(body, Graph):
        return
    if node.op_type == "Loop":
        first_scanned = len(body.inputs) - 1
    else:
        first_scanned = len(body.inputs) - node.attributes.get("num_scan_inputs", 0)
    outputs = list(zip(body.outputs, body.declared_shapes, strict=False))
    if all(_is_fixed(value.shape) or _is_fixed(declared) for value, declared in outputs[first_scanned:]):
        return

    values = [*body.inputs, *(value for inner in body.nodes for value in inner.outputs)]
    proven = [(value.shape, value.elements) for value in values]
    for value, declared in zip(body.inputs, body.declared_input_shapes, strict=False):
        if value.shape is None and declared is not None:
            value.shape = tuple(size if isinstance(size, int) else Symbolic.fresh() for size in declared)
    if node.op_type == "Scan" and node.opset >= 9:
        _guess_from_scan_inputs(node, body)
    for inner in body.nodes:
        inference.infer(inner)
    for index, (value, declared) in enumerate(outputs):
        if value.shape is not None and (declared is None or len(declared) == value.rank):
            sizes = zip(value.shape, declared or [None] * len(value.shape), strict=True)
            body.declared_shapes[index] = tuple(size if isinstance(size, int) else old for size, old in sizes)
    for value, (shape, elements) in zip(values, proven, strict=True):
        value.shape, value.elements = shape, elements


def _guess_from_scan_inputs(node: Node, body: Graph) -> None:
    """A body's input that declares no shape gets the initial state's, or that of one slice."""
    count = node.attributes.get("num_scan_inputs", 0)
    states = len(body.inputs) - count
    axes = [None] * states + (node.attribute("scan_input_axes") or [0] * count)
    for inner, outer, axis in zip(body.inputs, node.inputs, axes, strict=False):
        if inner.shape is None and outer is not None and outer.shape is not None:
            rank = len(outer.shape)
            inner.shape = tuple(
                size for index, size in enumerate(outer.shape) if axis not in (index, index - rank)
            )


def _is_fixed(shape: Sequence[object] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)
