"""Takes the strings out of classifiers, since native kernels compute with numbers only."""

from __future__ import annotations

import numpy as np

from onnx_light import DType, Editor, Node, pattern

from . import order

_DOMAIN = "ai.onnx.ml"
_INTEGER_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}


@pattern(*(f"{_DOMAIN}:{name}" for name in _INTEGER_LABELS), order=order.CANONICAL)
def number_the_classes(editor: Editor, node: Node) -> None:
    names, attribute = node.attributes.get("classlabels_strings"), _INTEGER_LABELS[node.op_type]
    if not isinstance(names, list) or not names or node.attributes.get(attribute) or len(node.outputs) != 2:
        return
    numbers = list(range(len(names)))
    winners = editor.like(node, *node.inputs, classlabels_strings=None, **{attribute: numbers})
    if winners.producer and winners.dtype == DType.INT64:
        labels = editor.op("Gather", np.array(names, object), winners)
        editor.replace(node.outputs, [labels, winners.producer.outputs[1]])


REWRITES = [number_the_classes]
