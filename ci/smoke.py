"""Checks an installation: a product and a Softmax must be right, and run in the best installed library."""

import importlib.util
import sys
import sysconfig

import numpy as np
import onnx

import onnx_light

MODEL = """
    <ir_version: 10, opset_import: ["": 18]>
    smoke (float[64, 64] x) => (y) { product = MatMul(x, x) y = Softmax(product) }
"""

session = onnx_light.InferenceSession(onnx.parser.parse_model(MODEL))
x = np.random.default_rng(0).random((64, 64), np.float32)
weights = np.exp(x.astype(np.float64) @ x)
np.testing.assert_allclose(session.run(None, {"x": x})[0], weights / weights.sum(1, keepdims=True), rtol=1e-4)

library = "onnx_light_cpu" if importlib.util.find_spec("onnx_light_cpu") else "onnx_light"
assert {step.library for step in session.explain()} == {library}, session.explain()
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    assert not sys._is_gil_enabled()
print(f"Python {sys.version.split()[0]} runs a model on {library}.")
