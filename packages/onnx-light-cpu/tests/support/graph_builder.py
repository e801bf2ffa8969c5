"""Builds small graphs, and checks the CPU plugin on them against the core's unoptimized kernels."""

import numpy as np
from onnx import helper, numpy_helper

import onnx_light

CPU = "onnx_light_cpu"
SPECIAL = np.array(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 3e38, -3e38, 100, -100, 1, -1], np.float32
)


class Graph:
    def __init__(self, opset=21, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], {}

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def input(self, array, dims=None):
        """`array` may be a shape. `dims` replaces the declared shape, as with names."""
        array = self.normal(*array) if isinstance(array, tuple) else array
        name = f"x{len(self.inputs)}"
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, dtype, array.shape if dims is None else dims))
        self.feeds[name] = array
        return name

    def _name(self, value):
        """Floats, lists of integers and arrays become initializers."""
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(
            value, np.float32 if isinstance(value, float) else np.int64 if isinstance(value, list) else None
        )
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(
            helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants), opset_imports=opsets
        )

    def session(self, *outputs, **options):
        return onnx_light.InferenceSession(self.model(*outputs), **{"threads": 2, **options})

    def check(self, *outputs, steps=None, tolerance=2e-5, expected=None, **options):
        """Returns the plan's operators. With `steps`, they must be those and all of the CPU plugin."""
        if expected is None:
            expected = self.session(*outputs, libraries=["onnx_light"], optimize=False).run(None, self.feeds)
        session = self.session(*outputs, **options)
        before = {name: array.copy() for name, array in self.feeds.items()}
        for got, wanted in zip(session.run(None, self.feeds), expected, strict=True):
            assert_close(got, wanted, tolerance)
        for name, array in before.items():
            np.testing.assert_array_equal(self.feeds[name], array)
        if steps is not None:
            assert [(step.op_type, step.library) for step in session.explain()] == [
                (name, CPU) for name in steps
            ]
        return [step.op_type for step in session.explain()]


def assert_close(got, wanted, tolerance):
    """Within `tolerance` of the largest finite value; NaN and infinities must be in the same places."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    largest = float(np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0))
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest)
