"""Evaluates a graph in float64, and gives each element of each value its own bound on the rounding error.

The bound follows from what that element depends on, so an outlier elsewhere does not widen it. It is 0 where
the result is exact in every order of summing, and for a NaN or an infinity that the graph must give. It is
infinite where nothing can be demanded, such as near overflow.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

FUNCTION_ERROR = 8  # A library function may be off by this many times the type's epsilon.
FLOAT32 = np.dtype(np.float32)


class Bounded(NamedTuple):
    value: np.ndarray  # It is float64, whatever type it stands for.
    error: np.ndarray
    dtype: np.dtype

    @classmethod
    def of(cls, array):
        return cls(np.asarray(array, np.float64), np.zeros(np.shape(array)), np.asarray(array).dtype)

    def moved(self, move):
        return Bounded(move(self.value), move(self.error), self.dtype)

    def ints(self):
        return [int(item) for item in self.value.ravel()]

    def is_round(self, fraction_bits=8):
        scaled = self.value * 2**fraction_bits
        return (self.error == 0) & (scaled == np.rint(scaled)) & (np.abs(self.value) < 2**15)


def rounded(x, size, exact=False):
    """Adds `size` times the epsilon of the type to the error, except where the result is exact."""
    if x.dtype.kind != "f":
        return x
    info, finite = np.finfo(x.dtype), np.isfinite(x.value)
    exact = exact & x.is_round() & (x.value.astype(x.dtype) == x.value)
    error = x.error + np.where(finite & ~exact, size * float(info.eps) + 4 * float(info.tiny), 0)
    # Factors that move into weights, and terms that are regrouped, shift the point of overflow.
    may_overflow = finite & ~(np.abs(x.value) + error < min(float(info.max), 1e30))
    return x._replace(error=np.where(may_overflow, np.inf, error))


def over_corners(function, *operands, dtype=None):
    """Applies a function that is monotonic in each operand, and finds how far their errors can move it."""
    value = np.asarray(function(*(x.value for x in operands)), np.float64)
    error = np.zeros(value.shape)
    for corner in itertools.product(*((x.value - x.error, x.value + x.error) for x in operands)):
        other = np.asarray(function(*corner), np.float64)
        same = (other == value) | (np.isnan(other) & np.isnan(value))
        error = np.maximum(error, np.where(same, 0, np.abs(other - value)))
    unknown = functools.reduce(np.logical_or, (np.isinf(x.error) for x in operands), np.isnan(error))
    return Bounded(value, np.where(unknown, np.inf, error), dtype or operands[0].dtype)


def arithmetic(function, *operands):
    result = over_corners(function, *operands)
    size = (
        sum(np.abs(x.value) for x in operands) if function in (np.add, np.subtract) else np.abs(result.value)
    )
    return rounded(result, size, functools.reduce(np.logical_and, (x.is_round() for x in operands)))


def may_be_zero(x):
    return (x.error > 0) & (np.abs(x.value) <= x.error)


def divide(a, b):
    result = arithmetic(np.divide, a, b)
    return result._replace(error=np.where(may_be_zero(b), np.inf, result.error))


def approximated(function, x):
    result = over_corners(function, x)
    return rounded(result, FUNCTION_ERROR * np.abs(result.value))


def matmul(a, b):
    def dot(p, q):
        return np.matmul(np.asarray(p, np.float64), np.asarray(q, np.float64))

    def either(in_a, in_b):
        return in_a.any(-1, keepdims=True) | in_b.any(-2, keepdims=True)

    def finite(array):
        return np.where(np.isfinite(array), np.abs(array), 0)

    size = dot(finite(a.value), finite(b.value))
    error = dot(finite(a.error), finite(b.value) + finite(b.error)) + dot(finite(a.value), finite(b.error))
    value = np.einsum("...ik,...kj->...ij", a.value, b.value)  # BLAS might skip a product with 0.
    unknown = either(np.isinf(a.error), np.isinf(b.error)) | (size > min(np.finfo(np.float32).max, 1e30))
    unknown |= dot(np.isinf(a.value), may_be_zero(b)) + dot(may_be_zero(a), np.isinf(b.value)) > 0
    error = np.where(unknown, np.inf, np.where(np.isfinite(value), error, 0))
    exact = ~either(~a.is_round(4), ~b.is_round(4)) & (size < (2**15 if a.dtype != np.float16 else 2**3))
    # Each addition may be off by half an epsilon. Those of float16 are made in float32, and hardly count.
    roundings = 2 + (a.value.shape[-1] / 2 if a.dtype == FLOAT32 else 0)
    return rounded(Bounded(value, error, a.dtype), roundings * size, exact)


def mean_of_last_axis(x):
    count = x.value.shape[-1]
    # Sums of float16 are kept in float, and rounded once.
    total = matmul(x._replace(dtype=FLOAT32), Bounded.of(np.ones((count, 1), np.float32)))
    mean = divide(total, Bounded.of(np.float32(count)))._replace(dtype=x.dtype)
    if count == 0:  # ONNX leaves the mean of nothing undefined.
        return mean._replace(error=np.full(mean.value.shape, np.inf))
    return rounded(mean, np.abs(mean.value), exact=True)


def reduce_mean(x, axes):
    axes = sorted(axis % x.value.ndim for axis in axes.ints())
    shape = [1 if axis in axes else size for axis, size in enumerate(x.value.shape)]
    count = math.prod(x.value.shape[axis] for axis in axes)
    rows = x.moved(lambda a: np.moveaxis(a, axes, range(-len(axes), 0)).reshape(math.prod(shape), count))
    return mean_of_last_axis(rows).moved(lambda a: a.reshape(shape))


def softmax(x, axis):
    peak = x.value.max(axis, keepdims=True, initial=-np.inf)
    powers = np.exp(x.value - peak)
    value = powers / powers.sum(axis, keepdims=True)
    # If every score is off by at most d, a weight is off by a factor of at most exp(2 d).
    slack = x.error + np.where(np.isfinite(x.value), np.abs(x.value) * float(np.finfo(x.dtype).eps), 0)
    worst = slack.max(axis, keepdims=True, initial=0)
    error = np.where(np.isnan(value), 0, np.where(worst < 1, value * np.expm1(2 * worst), 1))
    return rounded(Bounded(value, np.where(np.isinf(worst), np.inf, error), x.dtype), FUNCTION_ERROR * value)


def windows(x, kernel_shape, pads, fill=0.0):
    """Gives [batch, channel, *pixels, tap]."""
    count = len(kernel_shape)
    widths = [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)]

    def slide(array, fill):
        taps = sliding_window_view(
            np.pad(array, widths, constant_values=fill), kernel_shape, range(-count, 0)
        )
        return taps.reshape(*taps.shape[:-count], math.prod(kernel_shape))

    return Bounded(slide(x.value, fill), slide(x.error, 0), x.dtype)


def conv(x, weights, bias, group, pads):
    filters, channels, *kernel = weights.value.shape
    taps, depth = windows(x, kernel, pads), channels * math.prod(kernel)
    batch, _, *pixels, _ = taps.value.shape
    columns = taps.moved(lambda a: np.moveaxis(a, -1, 2).reshape(batch, group, depth, math.prod(pixels)))
    rows = weights.moved(lambda a: a.reshape(group, filters // group, depth))
    sums = matmul(rows, columns).moved(lambda a: a.reshape(batch, filters, *pixels))
    return arithmetic(np.add, sums, bias.moved(lambda a: a.reshape(-1, *[1] * len(pixels))))


def max_pool(x, kernel_shape, pads):
    taps = windows(x, kernel_shape, pads, -np.inf)
    # ONNX does not say whether a NaN wins.
    error = np.where(np.isnan(taps.value), np.inf, taps.error).max(-1)
    return Bounded(taps.value.max(-1), error, x.dtype)


def average_pool(x, kernel_shape, pads, count_include_pad):
    assert count_include_pad
    return mean_of_last_axis(windows(x, kernel_shape, pads)).moved(lambda a: a[..., 0])


def batch_normalization(x, *parameters, epsilon):
    scale, bias, mean, variance = (
        p.moved(lambda a: a.reshape(-1, *[1] * (x.value.ndim - 2))) for p in parameters
    )
    deviation = arithmetic(np.sqrt, arithmetic(np.add, variance, Bounded.of(np.float32(epsilon))))
    normalized = divide(arithmetic(np.subtract, x, mean), deviation)
    return arithmetic(np.add, arithmetic(np.multiply, normalized, scale), bias)


def cast(x, to):
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind == "f":
        return rounded(x._replace(dtype=dtype), np.abs(x.value), exact=True)
    whole = over_corners(np.trunc, x, dtype=dtype)
    return whole._replace(error=np.where(np.abs(x.value) + x.error < 2**31, whole.error, np.inf))


def quantize(x, scale, zero):
    steps = over_corners(
        lambda a: np.clip(np.rint(a) + zero.value, 0, 255), divide(x, scale), dtype=zero.dtype
    )
    return steps._replace(error=np.where(np.isnan(x.value), np.inf, steps.error))


def dequantize(x, scale, zero=None, axis=None):
    steps = x._replace(value=x.value - (zero.value if zero else 0), dtype=scale.dtype)
    return arithmetic(np.multiply, steps, scale)


def where(condition, a, b):
    error = np.where(condition.error > 0, np.inf, np.where(condition.value, a.error, b.error))
    return Bounded(np.where(condition.value, a.value, b.value), error, a.dtype)


def reshape(x, shape):
    sizes = [size or x.value.shape[axis] for axis, size in enumerate(shape.ints())]
    return x.moved(lambda a: a.reshape(sizes))


def pad(x, pads, fill=None, mode="constant"):
    widths = np.reshape(pads.ints(), (2, -1)).T
    if mode != "constant":
        return x.moved(lambda a: np.pad(a, widths, mode))
    value = np.pad(x.value, widths, constant_values=fill.value if fill else 0)
    return Bounded(value, np.pad(x.error, widths), x.dtype)


def concat(*parts, axis):
    values, errors, dtypes = zip(*parts, strict=True)
    return Bounded(np.concatenate(values, axis), np.concatenate(errors, axis), dtypes[0])


def hard_sigmoid(x, alpha):
    result = over_corners(lambda a: np.clip(alpha * a + 0.5, 0, 1), x)
    return rounded(result, 1)


def gemm(a, b, c):
    return arithmetic(np.add, matmul(a, b), c)


BOOL = np.dtype(bool)
OPERATORS = {
    "Abs": lambda x: over_corners(np.abs, x),
    "Add": functools.partial(arithmetic, np.add),
    "AveragePool": average_pool,
    "BatchNormalization": batch_normalization,
    "Cast": cast,
    "Clip": functools.partial(over_corners, np.clip),
    "Concat": concat,
    "Conv": conv,
    "DequantizeLinear": dequantize,
    "Div": divide,
    "Erf": functools.partial(approximated, np.vectorize(math.erf, otypes=[float])),
    "Expand": lambda x, shape: x.moved(lambda a: a + np.zeros(shape.ints())),
    "Floor": functools.partial(over_corners, np.floor),
    "Gemm": gemm,
    "Greater": lambda a, b: over_corners(np.greater, a, b, dtype=BOOL),
    "HardSigmoid": hard_sigmoid,
    "IsNaN": lambda x: over_corners(np.isnan, x, dtype=BOOL),
    "LeakyRelu": lambda x, alpha: arithmetic(lambda a: np.where(a < 0, alpha * a, a), x),
    "MatMul": matmul,
    "MatMulInteger": lambda a, b: matmul(a._replace(dtype=np.dtype(np.int32)), b),
    "MaxPool": max_pool,
    "Mul": functools.partial(arithmetic, np.multiply),
    "Neg": functools.partial(over_corners, np.negative),
    "Pad": pad,
    "Pow": lambda x, power: approximated(lambda a: a**power.value, x),
    "QuantizeLinear": quantize,
    "Reciprocal": lambda x: divide(Bounded.of(np.ones((), x.dtype)), x),
    "ReduceMean": reduce_mean,
    "Relu": lambda x: over_corners(lambda a: np.maximum(a, 0), x),
    "Reshape": reshape,
    "Round": functools.partial(over_corners, np.rint),
    "Shape": lambda x: Bounded.of(np.array(x.value.shape, np.int64)),
    "Sigmoid": functools.partial(approximated, lambda a: 1 / (1 + np.exp(-a))),
    "Slice": lambda x, start, end: x.moved(lambda a: a[start.ints()[0] : end.ints()[0]]),
    "Softmax": softmax,
    "Split": lambda x, axis, num_outputs: [
        x.moved(lambda a, i=i: np.split(a, num_outputs, axis)[i]) for i in range(num_outputs)
    ],
    "Sqrt": functools.partial(arithmetic, np.sqrt),
    "Sub": functools.partial(arithmetic, np.subtract),
    "Tanh": functools.partial(approximated, np.tanh),
    "Transpose": lambda x, perm: x.moved(lambda a: a.transpose(perm)),
    "Unsqueeze": lambda x, axes: x.moved(lambda a: np.expand_dims(a, axes.ints())),
    "Where": where,
}


def evaluate(graph):
    """Returns every value of a `graph_builder.Graph` by its name."""
    values = {name: Bounded.of(array) for name, array in graph.feeds.items()}
    values |= {tensor.name: Bounded.of(numpy_helper.to_array(tensor)) for tensor in graph.constants}
    for node in graph.nodes:
        attributes = {
            item.name: item.s.decode() or helper.get_attribute_value(item) for item in node.attribute
        }
        with np.errstate(all="ignore"):
            results = OPERATORS[node.op_type](*map(values.get, node.input), **attributes)
        values.update(zip(node.output, results if isinstance(results, list) else [results], strict=True))
    return values


def assert_within(got, wanted, context=""):
    assert (got.shape, got.dtype) == (wanted.value.shape, wanted.dtype), context
    with np.errstate(all="ignore"):
        same = (got == wanted.value) | (np.isnan(got) & np.isnan(wanted.value))
        wrong = ~(same | np.isinf(wanted.error) | (np.abs(got - wanted.value) <= wanted.error))
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(
            f"{context}: {wrong.sum()} of {wrong.size} elements are wrong. At {at}, "
            f"{float(got[at])} is not within {wanted.error[at]:.3g} of {wanted.value[at]}"
        )
