"""A script: opens a model in a process of its own, runs it, and prints the load time and the peak memory.

It imports nothing but the runtime that it measures. Its job comes pickled on standard input.
"""

from __future__ import annotations

import json
import pickle
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def _open(job: Mapping[str, Any]) -> Any:
    if job["runtime"] == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = job["threads"], 4
        return onnxruntime.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])
    if job["runtime"] == "reference":
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(job["model"])
    from onnx_light import InferenceSession

    if "session" in job:
        return pickle.loads(job["session"])
    return InferenceSession(job["model"], threads=job["threads"], **job["options"])


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # There, getrusage would count the parent's memory too.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def main() -> None:
    job = pickle.load(sys.stdin.buffer)  # The feeds bring NumPy in, before the clock starts.
    start = time.perf_counter()
    session = _open(job)
    seconds = time.perf_counter() - start
    for _ in range(2):
        session.run(None, job["feeds"])
    print("\n" + json.dumps([seconds, _peak_bytes()]))


if __name__ == "__main__":
    main()
