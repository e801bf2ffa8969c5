"""The token loop on a language model of the zoo: whether it is right, and how it slows as the cache grows."""

from __future__ import annotations

import argparse
import copy
import functools
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
import runtimes
from numpy.typing import NDArray

import onnx_light
from onnx_light._tools import timer

_TOKENS = 64
_ROUNDS, _STEPS = 5, 6
_SLACK = 1.5  # Attention also computes, and its arithmetic hides only in part behind the reading.

Feeds = dict[str, NDArray[Any]]


def our_tokens(state: onnx_light.State, prompt: NDArray[Any]) -> list[int]:
    tokens: list[int] = []
    while len(tokens) < _TOKENS:
        logits = state.run({"input_ids": [tokens[-1:]] if tokens else prompt})[0]
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def peer_tokens(run: runtimes.Runner, feeds: Feeds, outputs: list[str]) -> list[int]:
    """The same loop, with the cache passed by hand."""
    feeds, tokens = dict(feeds), []
    for length in range(feeds["input_ids"].shape[1], feeds["input_ids"].shape[1] + _TOKENS):
        results = dict(zip(outputs, run(feeds), strict=True))
        tokens.append(int(results.pop("logits")[0, -1].argmax()))
        feeds |= {name.replace("present", "past_key_values"): cache for name, cache in results.items()}
        feeds |= {"input_ids": np.array([tokens[-1:]]), "attention_mask": np.ones((1, length + 1), np.int64)}
        if "position_ids" in feeds:
            feeds["position_ids"] = np.array([[length]])
    return tokens


def seconds_per_token(empty: onnx_light.State, caches: Feeds, lengths: list[int]) -> list[float]:
    """The lengths take turns, so that a busy moment slows them alike."""
    states, random = [copy.copy(empty) for _ in lengths], np.random.default_rng(0)
    for state, length in zip(states, lengths, strict=True):
        past = {
            name: random.standard_normal((*cache.shape[:2], length, cache.shape[3]), np.float32)
            for name, cache in caches.items()
        }
        state.run({"input_ids": [[1]], **past})
    runs = [functools.partial(state.run, {"input_ids": [[1]]}) for state in states]
    turns = timer.take_turns(runs, rounds=_ROUNDS, seconds=0, fewest=_STEPS, pause=0)
    return [float(np.median(rounds)) for rounds in turns]


def seconds_to_read(size: int, threads: int) -> float:
    """The time that a one-row product takes for weights of that many bytes: the memory's speed, in effect."""
    from onnx import helper, numpy_helper

    rows, columns = 1024, 65536  # The weights are larger than any cache.
    x, y = (helper.make_tensor_value_info(name, 1, [1, n]) for name, n in (("x", rows), ("y", columns)))
    weights = numpy_helper.from_array(np.ones((rows, columns), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "read", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    session = onnx_light.InferenceSession(model, threads=threads)
    feeds = {"x": np.ones((1, rows), np.float32)}
    times = timer.durations(lambda: session.run(None, feeds), fewest=_ROUNDS * _STEPS)
    return statistics.median(times) * size / (4 * rows * columns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("model", nargs="?", default="smollm2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 1024, 4096], help="of the cache")
    parser.add_argument("--only", choices=["tokens", "growth"])
    arguments = parser.parse_args()
    path, lengths = arguments.zoo / arguments.model / "model.onnx", sorted(set(arguments.lengths))
    if not path.exists():
        parser.error(f"{path} does not exist; build the zoo first")
    if len(lengths) < 2 or lengths[0] < 0:
        parser.error("--lengths takes at least two different lengths, none negative")
    feeds = dict(np.load(path.with_name("prefill128.npz")))
    session = onnx_light.InferenceSession(path, threads=arguments.threads)
    state, passed = session.state(last_logits=True), True

    if arguments.only != "tokens":
        caches = {name: array for name, array in feeds.items() if name.startswith("past")}
        row_bytes = sum(cache.shape[1] * cache.shape[3] * cache.itemsize for cache in caches.values())
        times = seconds_per_token(state, caches, lengths)
        for length, seconds in zip(lengths, times, strict=True):
            print(
                f"cache of {length:5} ({length * row_bytes / 1e6:5.0f} MB): {seconds * 1e3:6.2f} ms a token"
            )
        reading = seconds_to_read((lengths[-1] - lengths[0]) * row_bytes, arguments.threads)
        ratio = (times[-1] - times[0]) / reading
        print(f"the added time is {ratio:.2f} times that of reading the added cache once (at most {_SLACK})")
        passed = ratio <= _SLACK

    if arguments.only != "growth":
        ours = our_tokens(state, feeds["input_ids"])
        peer = runtimes.open_model(runtimes.ORACLE, path, arguments.threads)
        theirs = peer_tokens(peer, feeds, [output.name for output in session.get_outputs()])
        same = next((i for i in range(_TOKENS) if ours[i] != theirs[i]), _TOKENS)
        print(f"the first {same} of {_TOKENS} greedy tokens equal onnxruntime's")
        # In a quantised model, one flipped rounding may choose another token.
        passed &= same == _TOKENS or any("NBits" in step.op_type for step in session.explain())
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
