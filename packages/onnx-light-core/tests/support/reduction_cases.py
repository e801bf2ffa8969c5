"""Checks that every native implementation of the reductions must pass, against NumPy in float64."""

import numpy as np
from model_builder import assemble, tensor_type
from onnx import helper

import onnx_light

FOLDS = {
    "ReduceL1": lambda x, **how: np.abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt(np.square(x).sum(**how)),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": lambda x, axis, keepdims: _log_sum_exp(x, axis, keepdims),
    "ReduceMax": lambda x, **how: x.max(**how),
    "ReduceMean": lambda x, **how: x.mean(**how),
    "ReduceMin": lambda x, **how: x.min(**how),
    "ReduceProd": lambda x, **how: x.prod(**how),
    "ReduceSum": lambda x, **how: x.sum(**how),
    "ReduceSumSquare": lambda x, **how: np.square(x).sum(**how),
}
POSITIONS = {"ArgMax": np.argmax, "ArgMin": np.argmin}
EMPTY = dict.fromkeys(FOLDS, 0.0) | {
    "ReduceLogSum": -np.inf,
    "ReduceLogSumExp": -np.inf,
    "ReduceMax": -np.inf,
    "ReduceMin": np.inf,
    "ReduceProd": 1.0,
}


def _log_sum_exp(x, axes, keepdims):
    peak = x.max(axes, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    y = np.log(np.exp(x - peak).sum(axes, keepdims=True)) + peak
    return y if keepdims else y.squeeze(axes)


class Reduction:
    """A session of one node that takes any shape, and its axes as an input unless they are an attribute."""

    def __init__(self, library, op_type, dtype=np.float32, *, opset=18, threads=2, **attributes):
        self.op_type, self.attributes = op_type, attributes
        inputs = {"x": tensor_type(dtype, None)}
        if op_type in FOLDS and opset >= 18:
            inputs["axes"] = tensor_type(np.int64, [None])
        self.names = list(inputs)
        node = helper.make_node(op_type, self.names, ["y"], **attributes)
        model = assemble([node], inputs, {"y": None}, {"": opset})
        self.session = onnx_light.InferenceSession(model, libraries=[library], threads=threads)
        assert [(step.library, step.native) for step in self.session.explain()] == [(library, True)]

    def __call__(self, x, axes=()):
        return self.session.run(None, dict(zip(self.names, (x, np.array(axes, np.int64)), strict=False)))[0]

    def expected(self, x, axes=()):
        keepdims = bool(self.attributes.get("keepdims", 1))
        if self.op_type in POSITIONS:
            axis, last = self.attributes.get("axis", 0), self.attributes.get("select_last_index", 0)
            found = POSITIONS[self.op_type](np.flip(x, axis) if last else x, axis, keepdims=keepdims)
            return np.asarray(x.shape[axis] - 1 - found if last else found)
        axes = tuple(self.attributes.get("axes", axes))
        if not axes and not self.attributes.get("noop_with_empty_axes"):
            axes = tuple(range(x.ndim))
        with np.errstate(all="ignore"):
            y = FOLDS[self.op_type](x.astype(np.float64), axis=axes, keepdims=keepdims)
            return np.asarray(y).astype(x.dtype)

    def check(self, x, axes=(), rtol=2e-6, atol=0):
        got, expected = self(x, axes), self.expected(x, axes)
        message = f"{self.op_type} {self.attributes} of {x.shape} over {axes}"
        np.testing.assert_allclose(got, expected, rtol, atol, err_msg=message, strict=True)


def values(op_type, shape, dtype=np.float32):
    """Positive, so that nothing cancels, unless the sign is what the operator is about."""
    rng = np.random.default_rng(shape)
    if op_type in POSITIONS:
        return rng.integers(-9, 9, shape).astype(dtype)
    if op_type == "ReduceProd":
        return (np.exp(rng.uniform(-0.05, 0.05, shape)) * rng.choice([-1, 1], shape)).astype(dtype)
    signed = op_type in ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceMax", "ReduceMin")
    return rng.uniform(-5 if signed else 2, 5, shape).astype(dtype)
