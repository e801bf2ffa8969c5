"""Chooses the next token from a row of logits."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..._base.dtypes import Array
from ..._base.errors import InputError, KernelError

_BLOCK = 256  # A draw first finds its block of weights, because a running sum over all of them is slow.
_GROUPS_PER_KEPT = 16  # With so many, few of the largest scores share a group.


@dataclass(frozen=True)
class Sampling:
    """The settings mean what they do in transformers, and apply in this order."""

    repetition_penalty: float = 1.0
    temperature: float = 0.0
    """0 takes the likeliest token."""
    top_k: int = 0
    """0 keeps all tokens."""
    top_p: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise InputError(f"{name} must be a number from 0 up, not {value!r}")
        if not isinstance(self.top_k, numbers.Integral):
            raise InputError(f"top_k must be a whole number, not {self.top_k!r}")
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
        if self.repetition_penalty == 0:
            raise InputError("repetition_penalty must be above 0; 1 turns it off")


class Sampler:
    """It draws one random number for each token, so guessing ahead does not change what a seed gives."""

    def __init__(self, settings: Sampling, seed: int | None, context: Iterable[int]) -> None:
        if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
            raise InputError(f"seed must be a whole number from 0 up, not {seed!r}")
        self._settings = settings
        self._random = np.random.default_rng(seed)
        self._seen = set(context)
        self._penalized = np.fromiter(self._seen, np.int64)

    def __call__(self, logits: Array) -> int:
        scores = logits.astype(np.float32, copy=False)
        penalty = self._settings.repetition_penalty
        if penalty != 1:
            scores, repeated = scores.copy(), scores[self._penalized]
            scores[self._penalized] = np.where(repeated < 0, repeated * penalty, repeated / penalty)
        token = int(scores.argmax())
        if not math.isfinite(scores[token]):
            raise KernelError(
                f"the model's largest logit is {scores[token]}; `onnx-light compare` finds the step"
            )
        if self._settings.temperature > 0:
            token = self._draw(scores, scores[token])
        if penalty != 1 and token not in self._seen:
            self._seen.add(token)
            self._penalized = np.append(self._penalized, token)
        return token

    def _draw(self, scores: Array, highest: float) -> int:
        settings = self._settings
        tokens = None
        if 0 < settings.top_k < len(scores):
            tokens = _largest(scores, settings.top_k)
            scores = scores[tokens]
        weights = scores - highest
        with np.errstate(over="ignore"):
            weights /= max(settings.temperature, float(np.finfo(np.float32).tiny))
        np.exp(weights, out=weights)
        if settings.top_p < 1:
            kept = _nucleus(weights, settings.top_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        index = _pick(weights, self._random.random())
        return index if tokens is None else int(tokens[index])


def _largest(scores: Array, count: int) -> Array:
    """Returns the indices of this many largest scores, and of any that tie with the last."""
    # The maxima of `count` or more groups bound those from below, and are quicker to find than a partition.
    groups = max(_BLOCK, _GROUPS_PER_KEPT * count)
    bound = -np.inf
    if groups < len(scores):
        maxima = scores[: len(scores) // groups * groups].reshape(-1, groups).max(0)
        bound = np.partition(maxima, -count)[-count]
    candidates = (scores >= bound).nonzero()[0]
    kept = scores[candidates]
    return candidates[kept >= np.partition(kept, -count)[-count]]


def _nucleus(weights: Array, share: float) -> Array:
    """Returns the indices of the fewest largest weights that reach this share of the total."""
    total = float(weights.sum())
    # The weights below this bound hold less than the remaining share together, so they need no sorting.
    candidates = (weights >= total * (1 - share) / len(weights)).nonzero()[0]
    descending = np.sort(weights[candidates])[::-1]
    last = min(int(descending.cumsum(dtype=np.float64).searchsorted(share * total)), len(descending) - 1)
    return candidates[weights[candidates] >= descending[last]]


def _pick(weights: Array, fraction: float) -> int:
    """Returns the index at which the running sum passes this fraction of the total."""
    if len(weights) <= _BLOCK:
        sums = weights.cumsum(dtype=np.float64)
        return int(sums.searchsorted(fraction * sums[-1], side="right"))
    totals = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).cumsum(dtype=np.float64)
    target = fraction * totals[-1]
    block = int(np.searchsorted(totals, target, side="right"))
    before = totals[block - 1] if block else 0
    sums = weights[block * _BLOCK : (block + 1) * _BLOCK].cumsum(dtype=np.float64)
    within = (target - before) / (totals[block] - before) * sums[-1]
    return block * _BLOCK + int(np.searchsorted(sums, within, side="right"))
