"""The loop from a prompt to its answer."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..._base.errors import InputError
from ..._session.settings import positive_integer
from .decoder import Decoder
from .files import Files, ModelSettings, find_decoder
from .guessing import Guesser
from .sampling import Sampler, Sampling
from .vocabulary import Message, Vocabulary

DEFAULT_NEW_TOKENS = 512
_SPACING_CONTEXT = 8  # A tokenizer needs no more earlier tokens than this to space the next word.


@dataclass
class Statistics:
    """How an answer was made. The seconds leave out the time that its reader takes."""

    prompt_tokens: int = 0
    """These had to be read. Those that the cache already held do not count."""
    prompt_seconds: float = 0.0
    new_tokens: int = 0
    seconds: float = 0.0
    guessed_tokens: int = 0
    """These new tokens needed no run of their own."""
    ended_by: Literal["stop token", "max_new_tokens", "context"] | None = None

    @property
    def tokens_per_second(self) -> float:
        """The first token comes with the prompt, and does not count."""
        return (self.new_tokens - 1) / self.seconds if self.new_tokens > 1 else 0.0


class Generator:
    """Generates text, one answer at a time. Its cache spares a prompt whatever start it shares with the last.

    Args:
        model: An ONNX file, a folder or an `hf://` name.
        tokenizer: A tokenizer.json, or a folder or `hf://` name with one, if there is none beside the model.
        guess: Checks several tokens in one run where the text repeats. It does not change the answer.
        cache_dtype: "float16" halves a float32 model's cache, and rounds it.
        options: Those of `InferenceSession`, such as `threads`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        tokenizer: str | os.PathLike[str] | None = None,
        *,
        guess: bool = True,
        cache_dtype: str | None = None,
        **options: Any,
    ) -> None:
        path = find_decoder(model)
        self._decoder = Decoder(path, cache_dtype, options)
        files = Files.around(path, tokenizer)
        self._vocabulary = Vocabulary(files)
        self._settings = ModelSettings.read(files)
        self._stop_tokens = self._settings.stop_tokens | {self._vocabulary.end_token}
        if self._decoder.encoder and self._settings.start_token is None:
            raise InputError(f"no config.json beside {path} gives its decoder_start_token_id")
        self._guesses = guess and self._decoder.can_check_guesses
        self.statistics = Statistics()
        """Those of the latest answer."""

    @property
    def can_chat(self) -> bool:
        """Whether the model has a chat template."""
        return self._vocabulary.can_chat

    def __call__(self, prompt: str | Sequence[Message], **settings: Any) -> str:
        """Returns the whole answer. It takes the arguments of `stream`."""
        return "".join(self.stream(prompt, **settings))

    def stream(
        self,
        prompt: str | Sequence[Message],
        *,
        raw: bool = False,
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Yields the answer in pieces of whole characters. A setting that is None is the model's own.

        Args:
            prompt: A text, or messages that each have a "role" and a "content".
            raw: Continues the text as it is. Otherwise a model with a chat template gets it as a message.
        """
        given: dict[str, Any] = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "repetition_penalty": repetition_penalty,
        }
        sampling = Sampling(
            **self._settings.sampling | {name: v for name, v in given.items() if v is not None}
        )
        if isinstance(prompt, str) and (raw or not self.can_chat):
            tokens, continues = self._vocabulary.encode(prompt), True
        else:
            tokens, continues = self._vocabulary.encode_chat(_messages(prompt)), False
        context = self._settings.context
        if not tokens:
            raise InputError("the prompt is empty")
        if context is not None and len(tokens) > context:
            raise InputError(f"the prompt has {len(tokens)} tokens, and the model's context holds {context}")
        start = tokens if self._decoder.encoder is None else [self._settings.start_token or 0]
        sampler = Sampler(sampling, seed, start)
        text_of = self._vocabulary.decoder(start[-_SPACING_CONTEXT:] if continues else ())
        self.statistics = Statistics()
        answer = self._answer(tokens, start, sampler, positive_integer("max_new_tokens", max_new_tokens))
        return self._timed(map(text_of, answer))

    def _timed(self, pieces: Iterator[str]) -> Iterator[str]:
        statistics = self.statistics
        while True:
            if self.statistics is not statistics:
                raise InputError("this answer cannot go on, because the generator has begun another")
            start = time.perf_counter()
            piece = next(pieces, None)
            if statistics.new_tokens > 1:
                statistics.seconds += time.perf_counter() - start
            else:
                statistics.prompt_seconds += time.perf_counter() - start
            if piece is None:
                return
            if piece:
                yield piece

    def _answer(self, prompt: list[int], start: list[int], sampler: Sampler, most: int) -> Iterator[int]:
        """Yields the new tokens. The decoder reads `start`: the prompt, unless an encoder reads that."""
        decoder, statistics, context = self._decoder, self.statistics, self._settings.context
        room = most if context is None else min(most, context - len(start) + 1)
        if decoder.encoder:
            decoder.encode(prompt)
        logits, read = decoder.read(start)
        statistics.prompt_tokens = len(prompt) if decoder.encoder else read
        guesser = Guesser(prompt) if self._guesses else None
        rows: Sequence[Any] = [logits]
        guesses: list[int] = []
        while True:
            # Each row holds for the guesses before it, so the rows are good as long as those were right.
            for right, row in enumerate(rows):
                token = sampler(row)
                statistics.new_tokens += 1
                statistics.guessed_tokens += right > 0
                if token in self._stop_tokens:
                    statistics.ended_by = "stop token"
                    return
                yield token
                if guesser:
                    guesser.append(token)
                if guesses[right : right + 1] != [token]:
                    break
            if statistics.new_tokens == room:
                statistics.ended_by = "max_new_tokens" if room == most else "context"
                return
            if guesser and guesses:
                guesser.learn(len(guesses), right)
                decoder.keep(len(start) + statistics.new_tokens - 1)
            guesses = guesser.guess(room - statistics.new_tokens - 1) if guesser else []
            rows = list(decoder.run([token, *guesses]))


def _messages(prompt: str | Sequence[Message]) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    messages: list[Any] = list(prompt) if isinstance(prompt, Sequence) else []
    is_message = (
        isinstance(m, Mapping) and "role" in m and isinstance(m.get("content"), str) for m in messages
    )
    if not messages or not all(is_message):
        raise InputError('the prompt must be a text, or a list of {"role": ..., "content": text}')
    return messages
