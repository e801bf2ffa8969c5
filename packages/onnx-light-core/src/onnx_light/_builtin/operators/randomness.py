"""Random operators.

A `seed` starts a sequence that moves on with each call, so each iteration and each run gets new values. Two
sessions of one model draw the same values, which differ from other runtimes'.
"""

from __future__ import annotations

import itertools
import zlib

import numpy as np

from onnx_light import Array, DType, Node, Trait, kernel

from ..._base.seed import process_seed
from ..._graph.definitions import onnx_defaults
from ._records import dtype_attribute, input_shape, record
from ._support import check_rank, checked_shape, numpy_dtype, positive, scalar, widen


class _Random:
    """Each call gets a generator of its own, so neither concurrent runs nor a fork need a lock."""

    def __init__(self, node: Node) -> None:
        self._given = {**onnx_defaults(node.domain, node.op_type, node.opset), **node.attributes}
        self._calls = itertools.count()
        self._process_seed = process_seed()
        # Under the process's seed, each node has a sequence of its own.
        self._identity = zlib.crc32(ascii([node.name, *(value.name for value in node.outputs)]).encode())

    def _generator(self) -> np.random.Generator:
        if "seed" in self._given:
            seed_bits = int(np.float64(self._given["seed"]).view(np.uint64))
            return np.random.default_rng([seed_bits, next(self._calls)])
        if self._process_seed is not None:
            return np.random.default_rng([self._process_seed, self._identity, next(self._calls)])
        return np.random.default_rng()

    def _shape(self, like: Array | None) -> tuple[int, ...]:
        return checked_shape(self._given["shape"], 8) if like is None else like.shape

    def _typed(self, values: Array, like: Array | None) -> Array:
        """Only the operators that take an input have no default for `dtype`."""
        if like is None or "dtype" in self._given:
            return values.astype(numpy_dtype(self._given["dtype"]))
        return values.astype(like.dtype)


@kernel("RandomNormal")
class RandomNormal(_Random):
    def __call__(self, like: Array | None = None) -> Array:
        values = self._generator().normal(self._given["mean"], self._given["scale"], self._shape(like))
        return self._typed(values, like)


@kernel("RandomUniform")
class RandomUniform(_Random):
    def __call__(self, like: Array | None = None) -> Array:
        low, high = self._given["low"], self._given["high"]
        return self._typed(low + (high - low) * self._generator().random(self._shape(like)), like)


KERNELS = [kernel("RandomNormalLike")(RandomNormal), kernel("RandomUniformLike")(RandomUniform)]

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
        return self._typed(self._generator().random(x.shape) < widen(x), x)


@kernel("Multinomial")
class Multinomial(_Random):
    def __call__(self, x: Array) -> Array:
        check_rank(x, "the input", 2)
        logits = x.astype(np.float64)
        bounds = np.exp(logits - logits.max(1, keepdims=True, initial=-np.inf)).cumsum(1)
        if not x.shape[1] or not np.isfinite(bounds).all():
            raise ValueError("every row needs a finite largest log-probability")
        count = positive(self._given["sample_size"], "sample_size")
        draws = self._generator().random(checked_shape((len(x), count), 8))
        classes = [row.searchsorted(draw * row[-1], "right") for row, draw in zip(bounds, draws, strict=True)]
        return self._typed(np.array(classes), x).reshape(draws.shape)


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
        if "seed" not in self._given:
            return self._generator().random(shape)
        # ONNX's conformance data is the first draw of NumPy's Mersenne Twister from this seed.
        seed, call = self._given["seed"] % 2**32, next(self._calls)
        return np.random.RandomState([seed, call] if call else seed).random_sample(shape)


record("Dropout", shapes=lambda node: [input_shape(node)] * 2, traits=Trait.RANDOM)
