"""Runs one node, or a graph in ONNX's text form, here and in onnxruntime."""

from typing import NamedTuple

import numpy as np
import onnx
from model_builder import assemble, one_node, parse_nodes
from model_builder import f32 as f32
from model_builder import i64 as i64
from model_builder import normal as normal
from model_builder import strings as strings

import onnx_light
from onnx_light._builtin.operators import all_kernels

NEWEST = onnx.defs.onnx_opset_version()
BUILT_IN = {"libraries": ["onnx_light"]}
# The C++ built-ins would otherwise take the common operators.
NUMPY = {**BUILT_IN, "kernels": all_kernels(), "optimize": False}
SETTINGS = {"optimized": {}, "unoptimized": {"optimize": False}, "built_in": BUILT_IN, "numpy": NUMPY}


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def open_session(model, settings):
    # A session warns of kernels that none of its nodes can use.
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    used = {(node.domain, node.op_type) for node in model.graph.node}
    kernels = [
        kernel
        for kernel in settings.get("kernels", ())
        if (kernel.domain, kernel.op_type) in used
        and kernel.since <= opsets[kernel.domain] <= (kernel.until or NEWEST)
    ]
    return onnx_light.InferenceSession(model, threads=2, **{**settings, "kernels": kernels})


class Call(NamedTuple):
    """One node with its inputs, valid from opset `since` to `until`."""

    op_type: str
    inputs: list
    attributes: dict
    outputs: int
    since: int
    until: int

    def model(self, opset):
        node, feeds = one_node(self.op_type, self.inputs, range(self.outputs), self.attributes)
        return assemble([node], feeds, dict.fromkeys(node.output), {"": opset}), feeds

    def run(self, opset=None, settings=NUMPY):
        model, feeds = self.model(opset or self.until)
        return open_session(model, settings).run(None, feeds)

    def run_onnxruntime(self, opset):
        import onnxruntime

        model, feeds = self.model(opset)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return session.run(None, feeds)


def call(op_type, *inputs, outputs=1, since=7, until=NEWEST, **attributes):
    return Call(
        op_type, [None if x is None else np.asarray(x) for x in inputs], attributes, outputs, since, until
    )


def run_graph(body, outputs, feeds, settings, constants=None, opset=20, ml_opset=None):
    """`body` lists nodes in ONNX's text form; `outputs` is a string of names."""
    opsets = {"": opset, "ai.onnx.ml": ml_opset} if ml_opset else {"": opset}
    model = assemble(parse_nodes(body), feeds, dict.fromkeys(outputs.split()), opsets, constants)
    return open_session(model, settings).run(None, feeds)


def assert_same(actual, expected, rtol=1e-5, atol=1e-5, message=""):
    """Two lists of arrays agree in dtype and shape; floats within the tolerance and the rest exactly."""
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), message
        if "float" in want.dtype.name:
            np.testing.assert_allclose(
                got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=message
            )
        else:
            np.testing.assert_array_equal(got, want, err_msg=message)
