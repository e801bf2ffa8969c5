"""Operators written for onnx.reference: its own as the last resort, and users' OpRun classes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from .._base.errors import Decline
from .._base.locks import ForkSafeLock
from .._graph import Node
from .._load.protos import input_types, node_proto

_RECURRENT = ("GRU", "LSTM", "RNN")
_GATES = ("activation_alpha", "activation_beta", "activations", "clip")
# The attributes that onnx.reference accepts and does not apply, each with the value that it assumes.
_IGNORED: dict[str, dict[str, object]] = {
    "BatchNormalization": {"spatial": 1},
    "CastLike": {"round_mode": "up"},
    "GRU": dict.fromkeys(_GATES),
    "LabelEncoder": {"classes_strings": None},
    "LSTM": {**dict.fromkeys(_GATES), "input_forget": 0},
    "RNN": {"clip": None},
    "StringNormalizer": {"locale": ""},
    "TreeEnsemble": {"post_transform": 0},
}


def known_fault(op_type: str, opset: int, attributes: Mapping[str, Any]) -> str | None:
    """Returns how onnx.reference gets such a node wrong, where it is known to."""
    for name, assumed in _IGNORED.get(op_type, {}).items():
        if name in attributes and attributes[name] != assumed:
            return f"it ignores the attribute {name!r}"
    if attributes.get("broadcast") and "axis" in attributes:
        return "it ignores the attribute 'axis'"
    if op_type == "RoiAlign" and opset < 16:
        return "it applies the coordinates of opset 16 to older nodes"
    if op_type in ("Hardmax", "LogSoftmax", "Softmax") and opset < 13 and attributes.get("axis") != -1:
        return "it applies the rule of opset 13 to older nodes"
    if op_type == "BatchNormalization" and 9 <= opset < 14:
        return "it mixes the batch's statistics in at opsets 9 to 13"
    if op_type == "ConvTranspose" and attributes.get("group", 1) != 1:
        return "it mishandles groups"
    if op_type == "MaxPool" and attributes.get("auto_pad") in ("SAME_LOWER", b"SAME_LOWER"):
        return "it rounds the output's size down under SAME_LOWER"
    if (
        op_type == "MaxPool"
        and attributes.get("ceil_mode")
        and attributes.get("auto_pad") in ("VALID", b"VALID")
    ):
        return "it ignores the attribute 'ceil_mode' under VALID"
    return None


def _fault_on(node: Node) -> str | None:
    """Adds to `known_fault` what depends on the node's operands."""
    if node.op_type in _RECURRENT and node.optional(4) is not None:
        return "it ignores the input sequence_lens"
    if node.op_type == "MaxPool" and len(node.outputs) > 1:
        return "it gives wrong indices"
    may_draw = node.op_type != "Dropout" or node.optional(2) is not None
    if may_draw and "seed" in node.attributes:
        return "with a seed, it draws the same values in every call"
    return known_fault(node.op_type, node.opset, node.attributes)


def _writable(value: Any) -> Any:
    """Some of these operators write into their inputs."""
    if isinstance(value, list):
        return [_writable(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def op_run(cls: type, node: Node) -> Callable[..., Any]:
    """Sets up a user's OpRun class for a node."""
    run_params = {
        "log": lambda *_: None,
        "opsets": {node.domain: node.opset},
        "new_ops": {},
        "verbose": 0,
        "existing_functions": {},
        "evaluator_cls": ReferenceEvaluator,
    }
    operator = cls(node_proto(node), run_params)
    lock = ForkSafeLock()  # these classes are written for an evaluator that runs on one thread

    def step(*inputs: Any) -> tuple[Any, ...]:
        with lock:
            return tuple(operator.run(*inputs))

    return step


class LastResort:
    """Computes a node with onnx.reference's operator."""

    def __init__(self, node: Node) -> None:
        if fault := _fault_on(node):
            raise Decline(fault)
        proto = node_proto(node, numbered=True)
        self._inputs = list(proto.input)
        self._dtypes = [value.dtype for value in node.outputs]
        self._lock = ForkSafeLock()  # its operators keep state between calls
        inputs = [
            helper.make_value_info(n, kind)
            for n, kind in zip(proto.input, input_types(node), strict=True)
            if n
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
        graph = helper.make_graph([proto], node.name, inputs, outputs)
        try:
            self._evaluator = ReferenceEvaluator(graph, opsets={"": 21, node.domain: node.opset})
        except Exception as error:
            raise Decline(str(error).partition("\n")[0][:200]) from None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        feeds = {name: _writable(value) for name, value in zip(self._inputs, inputs, strict=True) if name}
        with self._lock:
            results = self._evaluator.run(None, feeds)
        # It lets NumPy widen types here and there.
        return tuple(
            np.asarray(result).astype(dtype.numpy, copy=False) if dtype else result
            for result, dtype in zip(results, self._dtypes, strict=True)
        )
