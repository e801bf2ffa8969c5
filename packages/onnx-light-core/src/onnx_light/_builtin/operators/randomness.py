"""Random operators. With a `seed`, every run draws the same values, which differ from other runtimes'."""

from __future__ import annotations

import numpy as np

from onnx_light import Array, Node, kernel

from ._support import Dtype, check_rank, checked_shape, numpy_dtype, positive, scalar, widen


def _generator(seed: float | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else int(np.float64(seed).view(np.uint64)))


def _like(x: Array, dtype: int | None) -> Dtype:
    return x.dtype if dtype is None else numpy_dtype(dtype)


@kernel("RandomNormal")
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Array:
    return _generator(seed).normal(mean, scale, checked_shape(shape, 8)).astype(numpy_dtype(dtype))


@kernel("RandomNormalLike")
def random_normal_like(
    x: Array, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Array:
    return _generator(seed).normal(mean, scale, x.shape).astype(_like(x, dtype))


@kernel("RandomUniform")
def random_uniform(
    *, shape: list[int], dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Array:
    return (low + (high - low) * _generator(seed).random(checked_shape(shape, 8))).astype(numpy_dtype(dtype))


@kernel("RandomUniformLike")
def random_uniform_like(
    x: Array, *, dtype: int | None = None, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Array:
    return (low + (high - low) * _generator(seed).random(x.shape)).astype(_like(x, dtype))


@kernel("Bernoulli")
def bernoulli(x: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    return (_generator(seed).random(x.shape) < widen(x)).astype(_like(x, dtype))


@kernel("Multinomial")
def multinomial(x: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Array:
    check_rank(x, "the input", 2)
    logits = x.astype(np.float64)
    bounds = np.exp(logits - logits.max(1, keepdims=True, initial=-np.inf)).cumsum(1)
    if not x.shape[1] or not np.isfinite(bounds).all():
        raise ValueError("every row needs a finite largest log-probability")
    draws = _generator(seed).random(checked_shape((len(x), positive(sample_size, "sample_size")), 8))
    classes = [row.searchsorted(draw * row[-1], "right") for row, draw in zip(bounds, draws, strict=True)]
    return np.array(classes, numpy_dtype(dtype)).reshape(draws.shape)


@kernel("Dropout", since=7)
def dropout(
    x: Array,
    ratio: Array | float | None = None,
    training: Array | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> tuple[Array, ...]:
    if training is None or not scalar(training, "training_mode"):
        return (x, np.ones(x.shape, x.dtype if node.opset < 10 else bool)) if len(node.outputs) > 1 else (x,)
    share = 0.5 if ratio is None else scalar(ratio, "ratio")
    if not 0 <= share < 1:
        raise ValueError(f"ratio must lie in [0, 1), got {share}")
    # ONNX's conformance data was drawn from NumPy's Mersenne Twister.
    mask = np.random.RandomState(None if seed is None else seed % 2**32).random_sample(x.shape) >= share
    return (widen(x) * mask / (1 - share)).astype(x.dtype), mask
