"""What skipping its padding gains a text encoder, on a batch of texts of mixed length."""

from __future__ import annotations

import argparse
import functools
from pathlib import Path

import numpy as np
import runtimes

import onnx_light
from onnx_light._tools import timer

_TEXTS, _LONGEST, _TYPICAL = 32, 72, 26
_ROUNDS = 7
_PAUSE = 0.1  # onnxruntime's idle threads spin for a while.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an encoder with the inputs of BERT")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(_TYPICAL), 0.45, _TEXTS), 4, _LONGEST).astype(int)
    lengths[0] = _LONGEST
    is_real = np.arange(_LONGEST) < lengths[:, None]
    mask = is_real.astype(np.int64)
    tokens = random.integers(1000, 20000, mask.shape) * mask
    given = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}

    skipping, whole = (
        onnx_light.InferenceSession(arguments.model, threads=arguments.threads, skip_padding=skip)
        for skip in (True, False)
    )
    feeds = {value.name: given[value.name] for value in whole.get_inputs()}
    peer = runtimes.open_model(runtimes.ORACLE, arguments.model, arguments.threads)
    runs = [functools.partial(session.run, None, feeds) for session in (skipping, whole)]
    runs.append(functools.partial(peer, feeds))

    got, expected = runs[0]()[0], peer(feeds)[0]
    if got.shape[:2] == mask.shape:
        got, expected = got[is_real], expected[is_real]
    np.testing.assert_allclose(got, expected, atol=1e-3)

    turns = timer.take_turns(runs, rounds=_ROUNDS, seconds=0, fewest=1, pause=_PAUSE)
    ours, *others = np.array(turns)
    print(f"{is_real.mean():.0%} of the places are real, and take {np.median(ours) * 1e3:.0f} ms")
    for name, times in zip(("computing the padding", runtimes.ORACLE), others, strict=True):
        print(f"speed against {name}: {np.median(times / ours):.2f}")


if __name__ == "__main__":
    main()
