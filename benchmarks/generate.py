"""What guessing ahead and a float16 cache gain, and what sampling costs, for one model."""

from __future__ import annotations

import argparse
import functools
import statistics
import time
from typing import Any
from unittest import mock

import numpy as np

import onnx_light
from onnx_light._tools import timer
from onnx_light.text import Generator

_PARAGRAPH = (
    "The libary opens at nine in the morning and closes at six in the evening. Visitors may borow up to five "
    "books at a time, and each book must be returned within three weeks. The reading room on the second "
    "floor is reserved for students who need a quiet place to work, and no food or drink is alowed there."
)
_QUOTING = [f"Fix the typos.\n\nOriginal: {_PARAGRAPH}\n\nCorrected: The library opens"]
_FREE = ["Write a short story about a lighthouse.", "Explain how rainbows form.", "How do I prepare a talk?"]
_SAMPLINGS: list[dict[str, float]] = [
    {"temperature": 0},
    {"temperature": 0.8, "top_k": 50},
    {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.1},
    {"temperature": 0.8, "top_k": 0, "top_p": 0.9},
]
_NEW_TOKENS, _DEPTH, _PIECE = 60, 2048, 512


def _guessing_gain(guessing: Generator, plain: Generator, prompts: list[str], rounds: int) -> float:
    gains = []
    for prompt in prompts * rounds:
        for generator in guessing, plain:
            generator(prompt, raw=prompt in _QUOTING, temperature=0, max_new_tokens=_NEW_TOKENS)
        gains.append(guessing.statistics.tokens_per_second / plain.statistics.tokens_per_second)
    return statistics.median(gains)


def _share_outside_the_model(generator: Generator, sampling: dict[str, Any]) -> float:
    run, seconds = onnx_light.State.run, []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        outputs = run(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return outputs

    with mock.patch.object(onnx_light.State, "run", timed):
        generator(_FREE[0], seed=1, max_new_tokens=3 * _NEW_TOKENS, **sampling)
    return 1 - sum(seconds[1:]) / generator.statistics.seconds  # The first run reads the prompt.


def _one_more_token(state: onnx_light.State) -> None:
    state.run({"input_ids": [[1]]})
    state.drop(1)


def _float16_gain(model: str, rounds: int) -> float:
    session = onnx_light.InferenceSession(model)
    states = [session.state(last_logits=True, cache_dtype=dtype) for dtype in (None, "float16")]
    for state in states:
        while state.length < _DEPTH:
            state.run({"input_ids": [list(range(_PIECE))]})
    runs = [functools.partial(_one_more_token, state) for state in states]
    full, half = np.median(timer.take_turns(runs, rounds=rounds, seconds=0, fewest=6, pause=0), -1)
    return float(np.median(full / half))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a decoder with a chat template")
    parser.add_argument("--tokenizer")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    guessing, plain = (Generator(arguments.model, arguments.tokenizer, guess=on) for on in (True, False))
    for name, prompts in ("quoting", _QUOTING), ("free text", _FREE):
        print(f"guessing, {name}: {_guessing_gain(guessing, plain, prompts, arguments.rounds):.2f}x")
    print(f"float16 cache at depth {_DEPTH}: {_float16_gain(arguments.model, arguments.rounds):.2f}x")
    for sampling in _SAMPLINGS:
        print(f"outside the model, with {sampling}: {_share_outside_the_model(plain, sampling):.1%}")


if __name__ == "__main__":
    main()
