"""The shapes of the scan outputs of a Loop or Scan that makes no trip."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph import Graph, Node, Symbolic
from .inference import Inference


def guess_scanned_shapes(node: Node, inference: Inference) -> None:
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
    for inner in body.nodes:
        inference.infer(inner)
    for index, (value, declared) in enumerate(outputs):
        if value.shape is not None and (declared is None or len(declared) == value.rank):
            sizes = zip(value.shape, declared or [None] * len(value.shape), strict=True)
            body.declared_shapes[index] = tuple(size if isinstance(size, int) else old for size, old in sizes)
    for value, (shape, elements) in zip(values, proven, strict=True):
        value.shape, value.elements = shape, elements


def _is_fixed(shape: Sequence[object] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)
