"""Chooses the next token from a row of logits."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..._base.dtypes import Array
from ..._base.errors import InputError, KernelError
from ..._native import draw_token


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
        scores, penalty = logits.astype(np.float32, copy=False), self._settings.repetition_penalty
        if penalty == 1:
            return self._choose(scores)
        repeated = scores[self._penalized]
        scores[self._penalized] = np.where(repeated < 0, repeated * penalty, repeated / penalty)
        token = self._choose(scores)
        scores[self._penalized] = repeated  # Undoing the few changes is quicker than copying the row.
        if token not in self._seen:
            self._seen.add(token)
            self._penalized = np.append(self._penalized, token)
        return token

    def _choose(self, scores: Array) -> int:
        settings, best = self._settings, int(scores.argmax())
        if not math.isfinite(scores[best]):
            raise KernelError(
                f"the model's largest logit is {scores[best]}; `onnx-light compare` finds the step"
            )
        if settings.temperature == 0:
            return best
        top_k = min(settings.top_k, len(scores))
        return draw_token(scores, best, settings.temperature, top_k, settings.top_p, self._random.random())
