"""Whole processes that import a runtime, open a model and run it once, against onnxruntime."""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from onnx_light._tools import timer

_PROGRAM = """
import importlib, sys, numpy
runtime, model, case, threads = importlib.import_module(sys.argv[1]), *sys.argv[2:]
options = runtime.SessionOptions()
options.intra_op_num_threads = int(threads)
runtime.InferenceSession(model, options).run(None, dict(numpy.load(case)))
"""


def _run(runtime: str, plan_cache: str, case: Path, threads: int) -> None:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "ONNX_LIGHT_PLAN_CACHE": plan_cache}
    arguments = runtime, case.with_name("model.onnx"), case, threads
    subprocess.run([sys.executable, "-c", _PROGRAM, *map(str, arguments)], env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+", metavar="CASE.npz", help="beside its model.onnx")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    speeds = []
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            rivals = ("onnxruntime", ""), ("onnx_light", ""), ("onnx_light", folder)
            runs = [functools.partial(_run, *rival, case, arguments.threads) for rival in rivals]
            turns = timer.take_turns(runs, rounds=arguments.rounds, seconds=0, fewest=1, pause=0)
        theirs, built, cached = np.median(turns, -1)
        speeds.append((np.median(theirs / built), np.median(theirs / cached)))
        print(
            f"{case.parent.name}/{case.stem}: onnxruntime {np.median(theirs) * 1e3:.0f} ms; "
            f"speed {speeds[-1][0]:.2f}, and {speeds[-1][1]:.2f} from the plan cache"
        )
    built, cached = map(statistics.geometric_mean, zip(*speeds, strict=True))
    print(f"geometric mean: {built:.2f}, and {cached:.2f} from the plan cache")


if __name__ == "__main__":
    main()
