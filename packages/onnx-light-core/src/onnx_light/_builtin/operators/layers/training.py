"""Losses and optimizer steps."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Node, broadcast, kernel

from .._records import (
    PartialShape,
    input_shape,
    record,
)
from .._support import (
    check_range,
    check_rank,
    check_shape,
    one_of,
    scalar,
    widen,
    widened,
)
from ..arithmetic.activations import log_softmax

_PREVIEW = "ai.onnx.preview.training"


@kernel("NegativeLogLikelihoodLoss")
@widened
def negative_log_likelihood_loss(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    check_rank(x, "the input", 2, or_more=True)
    check_shape(target, "target", (len(x), *x.shape[2:]))
    check_shape(weight, "weight", x.shape[1:2])
    counted = np.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    classes = target[counted]
    check_range(classes, "target", 0, x.shape[1] - 1)
    weights = np.ones(len(classes), x.dtype) if weight is None else weight[classes]
    losses = np.zeros(target.shape, x.dtype)
    losses[counted] = -np.moveaxis(x, 1, -1)[(*counted.nonzero(), classes)] * weights
    if one_of(reduction, ("none", "sum", "mean"), "reduction") == "none":
        return losses
    return losses.sum(dtype=np.float64) / (weights.sum(dtype=np.float64) if reduction == "mean" else 1)


@kernel("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    x: Array,
    labels: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    logs = log_softmax(widen(x), axis=1)
    loss = negative_log_likelihood_loss(logs, labels, weight, ignore_index=ignore_index, reduction=reduction)
    return loss.astype(x.dtype, copy=False), logs.astype(x.dtype, copy=False)


def _loss_shapes(node: Node) -> list[PartialShape | None]:
    """Returns the shapes of the loss and of SoftmaxCrossEntropyLoss's logarithms."""
    loss = node.input(1).shape if node.attribute("reduction") == "none" else ()
    return [loss, node.input(0).shape]


record(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], shapes=_loss_shapes)


def _each(
    step: Callable[..., tuple[Array, ...]], tensors: tuple[Array, ...], kinds: int
) -> tuple[Array, ...]:
    """Inputs and outputs list all tensors of one kind (values, gradients, ...) before the next kind."""
    count, rest = divmod(len(tensors), kinds)
    if rest:
        raise ValueError(f"expected {kinds} inputs for each optimized tensor, got {len(tensors)} in all")
    results = [step(*np.broadcast_arrays(*tensors[i::count])) for i in range(count)]
    return tuple(value for kind in zip(*results, strict=True) for value in kind)


@kernel("Adagrad", _PREVIEW)
def adagrad(
    rate: Array,
    count: Array,
    *tensors: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Array, ...]:
    def step(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        slowed = (np.sqrt(squares) + epsilon) * (1 + scalar(count, "T") * decay_factor)
        return x - scalar(rate, "R") * gradient / slowed, squares

    return _each(step, tensors, 3)


@kernel("Momentum", _PREVIEW)
def momentum(
    rate: Array, count: Array, *tensors: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Array, ...]:
    def step(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (beta if scalar(count, "T") > 0 else 1) * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - scalar(rate, "R") * direction, velocity

    one_of(mode, ("standard", "nesterov"), "mode")
    return _each(step, tensors, 3)


@kernel("Adam", _PREVIEW)
def adam(
    rate: Array,
    count: Array,
    *tensors: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Array, ...]:
    def step(x: Array, gradient: Array, velocity: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        return (
            (1 - norm_coefficient_post) * (x - size * velocity / (np.sqrt(squares) + epsilon)),
            velocity,
            squares,
        )

    if not (0 <= alpha < 1 and 0 <= beta <= 1):
        raise ValueError(f"alpha must lie in [0, 1) and beta in [0, 1], got {alpha} and {beta}")
    t = scalar(count, "T")
    size = scalar(rate, "R") * (math.sqrt(1 - beta**t) / (1 - alpha**t) if t > 0 else 1)
    return _each(step, tensors, 4)


def _optimizer_shapes(node: Node) -> list[PartialShape]:
    """Each optimized tensor has an output for each of its inputs but the gradient."""
    shapes = [input_shape(node, index) for index in range(2, len(node.inputs))]
    count = len(shapes) - len(node.outputs)
    return [broadcast(*shapes[index % count :: count]) for index in range(len(node.outputs))]


record(["Adagrad", "Momentum", "Adam"], shapes=_optimizer_shapes, domain=_PREVIEW)
