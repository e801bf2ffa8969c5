"""Reading a prompt and decoding with 4-bit weights, against llama.cpp."""

from __future__ import annotations

import argparse
import functools
import sys
from pathlib import Path
from typing import Any

import llama_cpp
import llama_twins
import numpy as np
import platformdirs
from numpy.typing import NDArray

import onnx_light
from onnx_light._tools import timer

_LEAST_COSINE = 0.98  # Both round their activations, and one flipped rounding moves everything after it.
_TOKENS_A_TURN = 6
_PAUSE = 0.15  # In this time the other runtime's threads stop spinning.


class Ours:
    def __init__(self, folder: Path, threads: int) -> None:
        session = onnx_light.InferenceSession(folder / "model.onnx", threads=threads)
        self._state = session.state(last_logits=True, cache_dtype="float16")  # llama.cpp's cache is float16.

    def feed(self, past: int, tokens: list[int]) -> NDArray[Any]:
        """Returns the logits after the first `past` tokens of the cache and these."""
        self._state.drop(self._state.length - past)
        return self._state.run({"input_ids": [tokens]})[0].ravel()


class Theirs:
    def __init__(self, folder: Path, threads: int) -> None:
        self._llama = llama_cpp.Llama(
            str(folder / "model.gguf"),
            n_ctx=llama_twins.CONTEXT,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            verbose=False,
        )

    def feed(self, past: int, tokens: list[int]) -> NDArray[Any]:
        self._llama.n_tokens = past
        self._llama.eval(tokens)
        return np.ctypeslib.as_array(
            llama_cpp.llama_get_logits_ith(self._llama.ctx, -1), [self._llama.n_vocab()]
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", choices=llama_twins.SIZES, default="1.2b")
    parser.add_argument("--zoo", type=Path, default=platformdirs.user_cache_path("onnx-light") / "zoo")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--length", type=int, default=128, help="of the prompt, and of the cache in decoding")
    arguments = parser.parse_args()
    if not 0 < arguments.length < llama_twins.CONTEXT:
        parser.error(f"--length must be from 1 to {llama_twins.CONTEXT - 1}")
    size, folder = llama_twins.SIZES[arguments.size], arguments.zoo / "llama-twins" / arguments.size
    if not (folder / "model.onnx").exists():
        llama_twins.write(folder, size)
    print(llama_cpp.llama_print_system_info().decode())

    rivals = Ours(folder, arguments.threads), Theirs(folder, arguments.threads)
    prompt = np.random.default_rng(0).integers(0, size.vocabulary, arguments.length).tolist()
    for case, past, tokens, fewest in ("prompt", 0, prompt, 1), ("decode", len(prompt), [1], _TOKENS_A_TURN):
        runs = [functools.partial(rival.feed, past, tokens) for rival in rivals]
        ours, theirs = (run() for run in runs)
        cosine = ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs))
        if not cosine >= _LEAST_COSINE:
            print(f"{case}: the logits differ, with a cosine similarity of {cosine:.3f}")
            return 1
        seconds = np.median(
            timer.take_turns(runs, rounds=arguments.rounds, seconds=0, fewest=fewest, pause=_PAUSE), -1
        )
        our_rate, their_rate = len(tokens) / np.median(seconds, -1)
        speed = np.median(seconds[1] / seconds[0])
        print(f"{case}: {our_rate:.1f} tokens/s to {their_rate:.1f}; speed {speed:.2f}; cosine {cosine:.4f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
