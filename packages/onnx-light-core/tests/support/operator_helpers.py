"""Runs one node, or a graph in ONNX's text form, here and in onnxruntime."""

import os
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import onnx_light
from onnx_light._builtin.operators import KERNELS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

NEWEST = onnx.defs.onnx_opset_version()
BUILT_IN = {"libraries": ["onnx_light"]}
# The C++ built-ins would otherwise take the common operators.
NUMPY = {**BUILT_IN, "kernels": KERNELS, "optimize": False}
SETTINGS = {"optimized": {}, "unoptimized": {"optimize": False}, "built_in": BUILT_IN, "numpy": NUMPY}


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def strings(*values):
    return np.array(values, object)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def _declare(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _model(nodes, feeds, outputs, opset, constants=None, ml_opset=None):
    graph = helper.make_graph(
        nodes,
        "test",
        [_declare(name, array) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    imports = [
        helper.make_opsetid("", opset),
        *([helper.make_opsetid("ai.onnx.ml", ml_opset)] if ml_opset else []),
    ]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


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
        feeds = {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None}
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(self.op_type, names, outputs, **self.attributes)
        return _model([node], feeds, outputs, opset), feeds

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
    nodes = onnx.parser.parse_graph(f"test () => () {{ {body} }}").node
    model = _model(nodes, feeds, outputs.split(), opset, constants, ml_opset)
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
