"""Runs a language model on tokens, and keeps track of those that its cache holds."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import Array
from ..._base.errors import InputError, OnnxLightError
from ..._plan.plan import Step
from ..._session.session import InferenceSession
from ..comparer import largest_error
from .files import find_encoder

_PIECE = 512  # A prompt is read this many tokens at a time, which bounds the memory of a run.
_FEW_TOKENS = 64  # Computing the logits of so many costs less than building the plan that skips them.
_ENCODED = "encoder_hidden_states"
_PROBE = [11, 12, 13]  # Any tokens will do.
_PROBE_TOLERANCE = 2e-2  # It allows for float16. A token that sees a later one is off by far more.


def _quantizes_tokens_together(steps: Sequence[Step]) -> bool:
    """Returns whether a token's result depends on those beside it, through a scale that they share."""
    return any(
        step.op_type.startswith("DynamicQuantize")
        or any(map(_quantizes_tokens_together, step.subgraphs.values()))
        for step in steps
    )


class Decoder:
    def __init__(self, model: str, cache_dtype: str | None, options: dict[str, Any]) -> None:
        self.session = InferenceSession(model, **options)
        inputs = self.session.engine.interface.inputs
        self._token_input = next((name for name in ("input_ids", "decoder_input_ids") if name in inputs), "")
        if not self._token_input or not any("past" in name for name in inputs):
            raise InputError(
                f"{model} is no decoder with a cache: it needs the inputs input_ids and past_key_values.*, "
                "as from optimum's task text-generation-with-past"
            )
        self.encoder = InferenceSession(find_encoder(model), **options) if _ENCODED in inputs else None
        self._state = self.session.state(cache_dtype=cache_dtype)
        self._held: list[int] = []
        self._source: dict[str, Array] = {}

    def encode(self, tokens: Sequence[int]) -> None:
        """Runs the encoder, and starts the decoder afresh on its output."""
        assert self.encoder is not None
        ids = np.array([tokens], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feeds = {name: given[name] for name in self.encoder.engine.interface.inputs if name in given}
        source = {
            _ENCODED: self.encoder.run(None, feeds)[0],
            "encoder_attention_mask": given["attention_mask"],
        }
        self._source = {name: source[name] for name in self.session.engine.interface.inputs if name in source}
        self.keep(0)

    def run(self, tokens: Sequence[int], *, last_only: bool = False) -> Array:
        """Appends the tokens, and returns a row of logits for each, or for the last only."""
        dtype = self.session.engine.interface.inputs[self._token_input].dtype.numpy
        feeds = {self._token_input: np.array([tokens], dtype), **self._source}
        logits = self._state.run(feeds, last_logits=last_only)[0]
        self._held += tokens
        return np.reshape(logits, (-1, logits.shape[-1]))

    def keep(self, count: int) -> None:
        """Forgets all but the first `count` tokens."""
        self._state.drop(len(self._held) - count)
        del self._held[count:]

    def read(self, tokens: Sequence[int]) -> tuple[Array, int]:
        """Makes the cache hold these tokens. Returns the last one's logits, and how many it had to read."""
        shared = 0
        while shared < min(len(self._held), len(tokens) - 1) and self._held[shared] == tokens[shared]:
            shared += 1
        in_pieces = (shared > 0 or len(tokens) > _PIECE) and self._takes_several
        try:
            self.keep(shared if in_pieces else 0)
        except InputError:  # A recurrent state cannot go back.
            self.keep(0)
        first, piece = len(self._held), _PIECE if in_pieces else len(tokens)
        for start in range(first, len(tokens), piece):
            logits = self.run(tokens[start : start + piece], last_only=len(tokens) - first > _FEW_TOKENS)
        return logits[-1], len(tokens) - first

    @functools.cached_property
    def can_check_guesses(self) -> bool:
        """Whether several tokens in one run give what they would one by one, and can be taken back."""
        return self._probe(drops=True) and not _quantizes_tokens_together(self.session.explain())

    @functools.cached_property
    def _takes_several(self) -> bool:
        return self.can_check_guesses or self._probe(drops=False)

    def _probe(self, *, drops: bool) -> bool:
        """Tries two tokens after a past. An export traced with one may fail, or lack the causal mask."""
        real = self._state, self._held, self._source
        self._state, self._held = copy.copy(self._state), list(self._held)
        try:
            if self.encoder:
                self.encode(_PROBE)
            self.keep(0)
            one_by_one = np.concatenate([self.run([token]) for token in _PROBE])[1:]
            self.keep(1 if drops else 0)
            if not drops:
                self.run(_PROBE[:1])
            together = self.run(_PROBE[1:])
        except OnnxLightError:
            return False
        finally:
            self._state, self._held, self._source = real
        if _quantizes_tokens_together(self.session.explain()):
            return together.shape == one_by_one.shape
        return largest_error(together, one_by_one) <= _PROBE_TOLERANCE
