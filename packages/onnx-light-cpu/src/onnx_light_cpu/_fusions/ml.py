"""Keeps the strings of classic models, which native kernels cannot take, to a few small steps."""

from __future__ import annotations

import numpy as np

from onnx_light import DType, Editor, Node, Value, pattern

from .matching import private_source

_DOMAIN = "ai.onnx.ml"
_INTEGER_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}


@pattern(*(f"{_DOMAIN}:{name}" for name in _INTEGER_LABELS))
def number_the_classes(editor: Editor, node: Node) -> None:
    """Makes a classifier give the number of its class, and looks the name up afterwards."""
    names, attribute = node.attributes.get("classlabels_strings"), _INTEGER_LABELS[node.op_type]
    if not isinstance(names, list) or not names or node.attributes.get(attribute) or len(node.outputs) != 2:
        return
    numbers = list(range(len(names)))
    winners = editor.like(node, *node.inputs, classlabels_strings=None, **{attribute: numbers})
    if winners.producer and winners.dtype == DType.INT64:
        labels = editor.op("Gather", np.array(names, object), winners)
        editor.replace(node.outputs, [labels, winners.producer.outputs[1]])


@pattern(f"{_DOMAIN}:LabelEncoder")
def encode_constant(editor: Editor, node: Node) -> None:
    """skl2onnx writes a constant string, such as an imputer's fill value, as the label of a constant."""
    key = node.input(0).constant
    if key is not None and key.size == 1 and (results := editor.evaluate(node)):
        editor.replace(node.outputs[0], Value.of(results[0]))


@pattern("Concat", "Flatten", "Gather", "Reshape", "Where", f"{_DOMAIN}:ArrayFeatureExtractor")
def move_strings(editor: Editor, node: Node) -> None:
    """The core has compiled kernels for these, which cost a fraction of a NumPy step."""
    if node.outputs[0].dtype == DType.STRING and "shape" not in node.attributes:
        new = editor.op(f"{node.op_type}Strings", *node.inputs, domain="onnx_light", **node.attributes)
        editor.replace(node.outputs[0], new)


def _encodes_strings(encoder: Node) -> bool:
    if set(encoder.attributes) - {"zeros"} != {"cats_strings"} or not encoder.attribute("zeros"):
        return False
    return len(encoder.inputs) == 1 and encoder.input(0).dtype == DType.STRING


@pattern("Concat")
def join_one_hot_encoders(editor: Editor, node: Node) -> None:
    """skl2onnx writes one encoder a column. They become one step, with nothing to copy."""
    found = (private_source(value, f"{_DOMAIN}:OneHotEncoder") for value in node.inputs)
    encoders = [encoder for encoder in found if encoder and _encodes_strings(encoder)]
    if not encoders or len(encoders) < len(node.inputs):
        return
    if node.attributes.get("axis", 1) not in (-1, encoders[0].input(0).rank):
        return
    lists = [encoder.attributes["cats_strings"] for encoder in encoders]
    joined = editor.op(
        "OneHotColumns",
        *(encoder.input(0) for encoder in encoders),
        domain="onnx_light",
        categories=[category for categories in lists for category in categories],
        counts=list(map(len, lists)),
    )
    editor.replace(node.outputs[0], joined)
