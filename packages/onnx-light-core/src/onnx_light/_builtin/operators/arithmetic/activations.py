"""Activations, gated activations and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Kernel, Node, Trait, Value, kernel

from .. import _cases as cases
from .._records import Op, broadcast_shape, input_shape, int64s, record
from .._support import along, axis_of, check_shape, one_of, total, widened
from ._erf import erf
from .elementwise import unary

_OTHER_ALPHA = {"alpha": 0.375}  # The check cases try it besides the default.


@unary("Relu")
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@unary("LeakyRelu", attributes=_OTHER_ALPHA)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return np.where(x < 0, x * alpha, x)


@kernel("PRelu", since=7)
@widened
def prelu(x: Array, slope: Array) -> Array:
    """As in onnxruntime, the slope may also stretch the input."""
    return np.where(x < 0, x * slope, x)


record("PRelu", broadcast_shape, traits=Trait.ELEMENT_WISE, cases=cases.prelu)


@unary("ThresholdedRelu", attributes=_OTHER_ALPHA, nan=False)
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@unary("Elu", attributes=_OTHER_ALPHA)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@unary("Selu", since=6, attributes=_OTHER_ALPHA)
def selu(x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Array:
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


@unary("Celu", attributes=_OTHER_ALPHA)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@unary("Sigmoid")
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@unary("HardSigmoid", attributes=_OTHER_ALPHA)
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.clip(alpha * x + beta, 0, 1)


@unary("HardSwish", infinity=False)
def hard_swish(x: Array) -> Array:
    return x * np.clip(x / 6 + 0.5, 0, 1)


@unary("Swish", attributes=_OTHER_ALPHA, infinity=False)
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x / (1 + np.exp(-alpha * x))


@unary("Softplus")
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@unary("Softsign", infinity=False)
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@unary("Mish", infinity=False)
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@unary("Shrink", nan=False)
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    # A whole bias keeps integers out of float64, which cannot hold all of them.
    shift = np.array(bias).astype(x.dtype) if float(bias).is_integer() else bias
    return np.where(x < -lambd, x + shift, np.where(x > lambd, x - shift, 0))


@unary("Gelu", attributes={"approximate": "tanh"}, infinity=False)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if one_of(approximate, ("none", "tanh"), "approximate") == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


@kernel("GeGLU")
@widened
def geglu(gate: Array, value: Array, *, approximate: str = "none") -> Array:
    check_shape(value, "B", gate.shape)
    return gelu(gate, approximate=approximate) * value


@kernel("SwiGLU")
@widened
def swiglu(gate: Array, value: Array, *, alpha: float = 1.0) -> Array:
    check_shape(value, "B", gate.shape)
    return swish(gate, alpha=alpha) * value


def _expand_gated(node: Node, op: Op) -> list[Value] | None:
    gate, value = node.input(0), node.input(1)
    if gate.shape is None or gate.shape != value.shape:
        return None
    activation = "Gelu" if node.op_type == "GeGLU" else "Swish"
    return [op("Mul", op(activation, gate, opset=node.opset, **node.attributes), value)]


record(["GeGLU", "SwiGLU"], input_shape, traits=Trait.ELEMENT_WISE, expand=_expand_gated)


@kernel("Softmax", since=13)
@widened
def softmax(x: Array, *, axis: int = -1) -> Array:
    axis = axis_of(axis, x.ndim)
    y = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    y /= total(y, axis)
    return y


@kernel("LogSoftmax", since=13)
@widened
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    axis = axis_of(axis, x.ndim)
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    # The peak's own 1 stays out of the sum, where it would swallow the small terms that decide its result.
    peaks = shifted == 0
    rest = total(np.exp(shifted) - peaks, axis) + (peaks.sum(axis, keepdims=True) - 1).astype(x.dtype)
    return shifted - np.log1p(rest)


@kernel("Hardmax", since=13)
@widened
def hardmax(x: Array, *, axis: int = -1) -> Array:
    axis = axis_of(axis, x.ndim)
    if not x.size:
        return x
    return along(np.arange(x.shape[axis]), axis, x.ndim) == x.argmax(axis, keepdims=True)


def _flattening(op_type: str, function: Callable[..., Array]) -> Kernel:
    """Before opset 13, all axes from `axis` on count as one."""

    def flattening(x: Array, *, axis: int = 1) -> Array:
        axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
        return function(x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))).reshape(x.shape)

    return kernel(op_type, until=12)(flattening)


KERNELS = [
    _flattening("Softmax", softmax),
    _flattening("LogSoftmax", log_softmax),
    _flattening("Hardmax", hardmax),
]


def _expand_hardmax(node: Node, op: Op) -> list[Value] | None:
    x, axis = node.input(0), node.attribute("axis")
    if not x.shape or not -len(x.shape) <= axis < len(x.shape):
        return None
    classes = x.shape[axis]
    is_one_axis = node.opset >= 13 or axis in (-1, len(x.shape) - 1)
    if not is_one_axis or not isinstance(classes, int) or classes == 0:
        return None
    best = op("ArgMax", x, axis=axis, keepdims=0)
    return [op("OneHot", best, int64s(classes), np.array([0, 1], x.dtype.numpy), axis=axis)]


record(["Softmax", "LogSoftmax"], input_shape, traits=Trait.ROW_WISE, cases=cases.softmax)
record("Hardmax", input_shape, traits=Trait.ROW_WISE, expand=_expand_hardmax, cases=cases.softmax)
