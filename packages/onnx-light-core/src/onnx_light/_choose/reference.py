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


def known_fault(op_type: str, opset: int, attributes: Mapping[str, Any]) -> str | None:
    """How onnx.reference gets such a node of ai.onnx wrong, where it is known to."""
    if op_type in ("Hardmax", "LogSoftmax", "Softmax") and opset < 13 and attributes.get("axis") != -1:
        return "it applies the rule of opset 13 to older nodes"
    if op_type == "BatchNormalization" and 9 <= opset < 14:
        return "it mixes the batch's statistics in at opsets 9 to 13"
    if op_type == "ConvTranspose" and attributes.get("group", 1) != 1:
        return "it mishandles groups"
    if op_type == "MaxPool" and attributes.get("auto_pad") in ("SAME_LOWER", b"SAME_LOWER"):
        return "it rounds the output's size down under SAME_LOWER"
    return None


def _writable(value: Any) -> Any:
    """Some of these operators write into their inputs."""
    if isinstance(value, list):
        return [_writable(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def op_run(cls: type, node: Node) -> Callable[..., Any]:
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
    """onnx.reference's operator for a node."""

    def __init__(self, node: Node) -> None:
        if not node.domain and (fault := known_fault(node.op_type, node.opset, node.attributes)):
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
