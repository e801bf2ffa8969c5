"""Normalisations. Variances come from centred values, which a large mean cannot spoil."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from onnx_light import Array, DType, Node, Schema, Trait, Value, kernel

from ...._contract.schema import OutputType
from .. import _cases as cases
from .. import _image_cases as image_cases
from .._records import (
    Op,
    PartialShape,
    input_shape,
    int64s,
    number_like,
    record,
)
from .._support import (
    accumulator,
    along,
    axes_of,
    axis_of,
    check_broadcast,
    check_rank,
    check_shape,
    mean,
    numpy_dtype,
    one_of,
    positive,
    total,
    widen,
    widened,
)

_LEAST_DEVIATION = 1e-9  # MeanVarianceNormalization adds it to the deviation.


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Returns the centred values, the mean and the variance."""
    centre = mean(x, axes)
    centred = x - centre
    return centred, centre, mean(centred * centred, axes)


def _in_stash_type(x: Array, stash_type: int) -> Array:
    """Returns the input in the type of the statistics, which is never below float32 or the input's own."""
    return widen(x).astype(np.float64) if stash_type == DType.DOUBLE else widen(x)


def _per_channel(values: Array, name: str, x: Array) -> Array:
    check_shape(values, name, x.shape[1:2])
    return along(widen(values), 1, x.ndim)


@kernel("LayerNormalization")
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    check_broadcast(scale, "Scale", x.shape)
    check_broadcast(bias, "B", x.shape)
    y, centre, variance = _moments(_in_stash_type(x, stash_type), tuple(range(axis_of(axis, x.ndim), x.ndim)))
    inverse = 1 / np.sqrt(variance + epsilon)
    y *= inverse
    y *= widen(scale)
    if bias is not None:
        y += widen(bias)
    stash = numpy_dtype(stash_type)
    return y.astype(x.dtype, copy=False), centre.astype(stash), inverse.astype(stash)


def _infer_layer_normalization(node: Node) -> list[OutputType]:
    """It also serves opsets before 17, into which onnxruntime's optimizer writes this operator."""
    x, statistics = node.input(0), None
    if x.shape:
        axis = axis_of(node.attributes.get("axis", -1), len(x.shape))
        statistics = (*x.shape[:axis], *[1] * (len(x.shape) - axis))
    stash = DType(node.attributes.get("stash_type", DType.FLOAT))
    return [(x.dtype, x.shape), (stash, statistics), (stash, statistics)]


SCHEMAS = [
    Schema(
        "LayerNormalization",
        "",
        _infer_layer_normalization,
        traits=Trait.ROW_WISE,
        cases=partial(cases.layer_norm, weights=2),
    )
]


@kernel("RMSNormalization")
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    check_broadcast(scale, "scale", x.shape)
    wide = _in_stash_type(x, stash_type)
    power = mean(wide * wide, tuple(range(axis_of(axis, x.ndim), x.ndim)))
    return (wide / np.sqrt(power + epsilon) * widen(scale)).astype(scale.dtype, copy=False)


record("RMSNormalization", input_shape, traits=Trait.ROW_WISE, cases=partial(cases.layer_norm, weights=1))


@kernel("BatchNormalization", since=7)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    known_mean: Array,
    known_variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> tuple[Array, ...]:
    check_rank(x, "X", 1, or_more=True)
    # Without `spatial` (opsets 7 and 8) every position is a channel of its own.
    channels = math.prod(x.shape[1:2] if spatial else x.shape[1:])
    wide = widen(x).reshape(len(x), channels, math.prod(x.shape[2:]) if spatial else 1)
    given = {"scale": scale, "B": bias, "mean": known_mean, "var": known_variance}
    gain, shift, centre, variance = (_per_channel(v.ravel(), name, wide) for name, v in given.items())
    statistics = [centre, variance, centre, variance]  # They fill outputs that have no name.
    # Before opset 14, asking for the statistics is what selects training.
    if training_mode or (node.opset < 14 and any(output.name for output in node.outputs[1:])):
        _, batch_mean, batch_variance = _moments(wide, (0, 2))
        statistics = [
            centre * momentum + batch_mean * (1 - momentum),
            variance * momentum + batch_variance * (1 - momentum),
            batch_mean,
            batch_variance,
        ]
        centre, variance = batch_mean, batch_variance
    y = (wide - centre) / np.sqrt(variance + epsilon) * gain + shift
    return (
        y.reshape(x.shape).astype(x.dtype, copy=False),
        *(
            value.reshape(known_mean.shape).astype(known_mean.dtype)
            for value in statistics[: len(node.outputs) - 1]
        ),
    )


def _batch_normalization_shapes(node: Node) -> list[PartialShape | None]:
    return [node.input(0).shape, *[node.input(3).shape] * 4]


def _expand_batch_normalization(node: Node, op: Op) -> list[Value] | None:
    x = node.input(0)
    if len(node.outputs) > 1 or node.attribute("training_mode") or node.attribute("spatial") == 0:
        return None
    if x.rank is None or x.rank < 2 or any(value is None or value.rank != 1 for value in node.inputs[1:]):
        return None
    per_channel = int64s(-1, *[1] * (x.rank - 2))
    scale, bias, centre, variance = (op("Reshape", value, per_channel) for value in node.inputs[1:])
    deviation = op("Sqrt", op("Add", variance, number_like(x, node.attribute("epsilon"))))
    return [op("Add", op("Mul", op("Div", op("Sub", x, centre), deviation), scale), bias)]


record(
    "BatchNormalization",
    shapes=_batch_normalization_shapes,
    expand=_expand_batch_normalization,
    cases=partial(cases.channel_norm, weights=4),
)


@kernel("InstanceNormalization")
@widened
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    check_rank(x, "the input", 2, or_more=True)
    centred, _, variance = _moments(x, tuple(range(2, x.ndim)))
    gain = _per_channel(scale, "scale", x) / np.sqrt(variance + epsilon)
    return centred * gain + _per_channel(bias, "B", x)


record("InstanceNormalization", input_shape, cases=partial(cases.channel_norm, weights=2))


@kernel("GroupNormalization")
@widened
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Array:
    check_rank(x, "X", 2, or_more=True)
    size, rest = divmod(x.shape[1], positive(num_groups, "num_groups"))
    if rest:
        raise ValueError(f"{x.shape[1]} channels do not divide into {num_groups} groups")
    if node.opset < 21 and scale.shape == (num_groups,):  # later opsets have a value for each channel
        scale, bias = scale.repeat(size), bias.repeat(size)
    groups = _in_stash_type(x, stash_type).reshape(len(x), num_groups, size * math.prod(x.shape[2:]))
    centred, _, variance = _moments(groups, (2,))
    y = (centred / np.sqrt(variance + epsilon)).reshape(x.shape)
    return y * _per_channel(scale, "scale", x) + _per_channel(bias, "bias", x)


@kernel("MeanVarianceNormalization")
@widened
def mean_variance_normalization(
    x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = _LEAST_DEVIATION
) -> Array:
    centred, _, variance = _moments(x, axes_of(axes or range(x.ndim), x.ndim))
    return centred / (np.sqrt(variance) + epsilon)


@kernel("LpNormalization")
@widened
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = total(np.abs(x, dtype=np.float64) ** one_of(p, (1, 2), "p"), axis_of(axis, x.ndim)) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


@kernel("LRN")
@widened
def lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    check_rank(x, "X", 2, or_more=True)
    below, above = (positive(size, "size") - 1) // 2, size // 2
    squares = x * x
    sums = squares.astype(accumulator(x.dtype, size))
    for shift in range(1, min(above + 1, x.shape[1])):
        sums[:, :-shift] += squares[:, shift:]
        if shift <= below:
            sums[:, shift:] += squares[:, :-shift]
    return x / (bias + alpha / size * sums) ** beta


def _expand_mean_variance_normalization(node: Node, op: Op) -> list[Value]:
    x, axes = node.input(0), int64s(*node.attribute("axes"))
    centred = op("Sub", x, op("ReduceMean", x, axes))
    deviation = op("Sqrt", op("ReduceMean", op("Mul", centred, centred), axes))
    return [
        op(
            "Div",
            centred,
            op("Add", deviation, number_like(x, node.attributes.get("epsilon", _LEAST_DEVIATION))),
        )
    ]


def _expand_lp_normalization(node: Node, op: Op) -> list[Value] | None:
    x, p = node.input(0), node.attribute("p")
    if p not in (1, 2):
        return None
    norm, zero = op(f"ReduceL{p}", x, int64s(node.attribute("axis"))), number_like(x, 0)
    return [op("Where", op("Equal", norm, zero), zero, op("Div", x, norm))]


record("GroupNormalization", input_shape, cases=image_cases.group_norm)
record("LRN", input_shape, cases=image_cases.local_response)
record("MeanVarianceNormalization", input_shape, expand=_expand_mean_variance_normalization)
record("LpNormalization", input_shape, traits=Trait.ROW_WISE, expand=_expand_lp_normalization)
