"""Random operators.

A `seed` starts a sequence that moves on with each call, so each iteration and each run gets new values. Two
sessions of one model draw the same values, which differ from other runtimes'.
"""

from __future__ import annotations

import itertools

import numpy as np

from onnx_light import Array, DType, Node, Trait, kernel

from ._records import dtype_attribute, input_shape, record
from ._support import check_rank, checked_shape, numpy_dtype, positive, scalar, widen


class _Random:
    """Each call gets a generator of its own, so neither concurrent runs nor a fork need a lock."""

    def __init__(self, node: Node) -> None:
        self._seed = node.attribute("seed")
        self._calls = itertools.count()
        dtype = node.attribute("dtype")
        self._dtype = None if dtype is None else numpy_dtype(dtype)

    def _generator(self) -> np.random.Generator:
        if self._seed is None:
            return np.random.default_rng()
        seed_bits = int(np.float64(self._seed).view(np.uint64))
        return np.random.default_rng([seed_bits, next(self._calls)])


class _Distribution(_Random):
    """The shape is an attribute, or else that of the input, whose type is then the default too."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._shape = node.attribute("shape")

    def _draw(self, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def __call__(self, like: Array | None = None) -> Array:
        if like is None:
            return self._draw(checked_shape(self._shape, 8)).astype(self._dtype)
        return self._draw(like.shape).astype(self._dtype or like.dtype)


class _Normal(_Distribution):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._mean, self._scale = node.attribute("mean"), node.attribute("scale")

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return self._generator().normal(self._mean, self._scale, shape)


class _Uniform(_Distribution):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._low: float = node.attribute("low")
        self._high: float = node.attribute("high")

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return self._low + (self._high - self._low) * self._generator().random(shape)


random_normal = kernel("RandomNormal")(_Normal)
random_normal_like = kernel("RandomNormalLike")(_Normal)
random_uniform = kernel("RandomUniform")(_Uniform)
random_uniform_like = kernel("RandomUniformLike")(_Uniform)

record(
    ["RandomNormal", "RandomUniform"],
    lambda node: node.attributes["shape"],
    dtype=dtype_attribute("dtype", DType.FLOAT),
    traits=Trait.RANDOM,
)
record(
    ["RandomNormalLike", "RandomUniformLike", "Bernoulli"],
    input_shape,
    dtype=dtype_attribute("dtype"),
    traits=Trait.RANDOM,
)


@kernel("Bernoulli")
class Bernoulli(_Random):
    def __call__(self, x: Array) -> Array:
        return (self._generator().random(x.shape) < widen(x)).astype(self._dtype or x.dtype)


@kernel("Multinomial")
class Multinomial(_Random):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._sample_size = positive(node.attribute("sample_size"), "sample_size")

    def __call__(self, x: Array) -> Array:
        check_rank(x, "the input", 2)
        logits = x.astype(np.float64)
        bounds = np.exp(logits - logits.max(1, keepdims=True, initial=-np.inf)).cumsum(1)
        if not x.shape[1] or not np.isfinite(bounds).all():
            raise ValueError("every row needs a finite largest log-probability")
        draws = self._generator().random(checked_shape((len(x), self._sample_size), 8))
        classes = [row.searchsorted(draw * row[-1], "right") for row, draw in zip(bounds, draws, strict=True)]
        return np.array(classes, self._dtype).reshape(draws.shape)


record(
    "Multinomial",
    lambda node: (input_shape(node)[0], node.attribute("sample_size")),
    dtype=dtype_attribute("dtype", DType.INT32),
    traits=Trait.RANDOM,
)


@kernel("Dropout", since=7)
class Dropout(_Random):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._gives_mask = len(node.outputs) > 1
        self._mask_is_bool = node.opset >= 10

    def __call__(
        self, x: Array, ratio: Array | None = None, training: Array | None = None
    ) -> tuple[Array, ...]:
        if training is None or not scalar(training, "training_mode"):
            if not self._gives_mask:
                return (x,)
            return x, np.ones(x.shape, bool if self._mask_is_bool else x.dtype)
        share = 0.5 if ratio is None else scalar(ratio, "ratio")
        if not 0 <= share < 1:
            raise ValueError(f"ratio must lie in [0, 1), got {share}")
        mask = self._uniform(x.shape) >= share
        return (widen(x) * mask / (1 - share)).astype(x.dtype), mask

    def _uniform(self, shape: tuple[int, ...]) -> Array:
        if self._seed is None:
            return self._generator().random(shape)
        # ONNX's conformance data is the first draw of NumPy's Mersenne Twister from this seed.
        seed, call = self._seed % 2**32, next(self._calls)
        return np.random.RandomState([seed, call] if call else seed).random_sample(shape)


record("Dropout", shapes=lambda node: [input_shape(node)] * 2, traits=Trait.RANDOM)
