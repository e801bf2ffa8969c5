"""Activations, gated activations and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Kernel, kernel

from .._support import along, axis_of, check_broadcast, check_shape, one_of, total, widened
from ._erf import erf


@kernel("Relu")
@widened
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@kernel("LeakyRelu")
@widened
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return np.where(x < 0, x * alpha, x)


@kernel("PRelu", since=7)
@widened
def prelu(x: Array, slope: Array) -> Array:
    check_broadcast(slope, "slope", x.shape)
    return np.where(x < 0, x * slope, x)


@kernel("ThresholdedRelu")
@widened
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@kernel("Elu")
@widened
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@kernel("Selu", since=6)
@widened
def selu(x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Array:
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


@kernel("Celu")
@widened
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@kernel("Sigmoid")
@widened
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@kernel("HardSigmoid")
@widened
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.clip(alpha * x + beta, 0, 1)


@kernel("HardSwish")
@widened
def hard_swish(x: Array) -> Array:
    return x * np.clip(x / 6 + 0.5, 0, 1)


@kernel("Swish")
@widened
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x / (1 + np.exp(-alpha * x))


@kernel("Softplus")
@widened
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@kernel("Softsign")
@widened
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@kernel("Mish")
@widened
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@kernel("Shrink")
@widened
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    # A whole bias keeps integers out of float64, which cannot hold all of them.
    shift = np.array(bias).astype(x.dtype) if float(bias).is_integer() else bias
    return np.where(x < -lambd, x + shift, np.where(x > lambd, x - shift, 0))


@kernel("Gelu")
@widened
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
