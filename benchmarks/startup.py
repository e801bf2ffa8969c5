"""Load time, first-run time and peak memory, each runtime in a process of its own."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import runtimes

_REPEATS = 9
_TINY = '<ir_version: 8, opset_import: ["": 17]> tiny (float[1] x) => (float[1] y) { y = Abs(x) }'


def _peak_bytes() -> int:
    if sys.platform == "linux":  # There, getrusage carries the parent's peak across exec.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _measure_here(
    runtime: str, tiny: str, model: str, case: str, threads: str, precision: str
) -> dict[str, float]:
    feeds = dict(np.load(case))
    start = time.perf_counter()
    # Running a one-node model makes the runtime import what it otherwise would in the middle of loading.
    runtimes.open_model(runtime, Path(tiny), 1)({"x": np.ones(1, np.float32)})
    imported = time.perf_counter()
    run = runtimes.open_model(runtime, Path(model), int(threads), precision)
    loaded = time.perf_counter()
    run(feeds)
    done = time.perf_counter()
    run(feeds)  # onnxruntime sizes its arena from the first run.
    return {
        "import_seconds": imported - start,
        "load_seconds": loaded - imported,
        "first_run_seconds": done - loaded,
        "peak_bytes": _peak_bytes(),
    }


def measure(
    models: Mapping[str, Path], case: Path, threads: int, precision: str
) -> dict[str, dict[str, float]]:
    """Returns medians over fresh processes, for each runtime."""
    import onnx

    samples: dict[str, list[dict[str, float]]] = {name: [] for name in models}
    with tempfile.TemporaryDirectory() as scratch:
        tiny = Path(scratch, "tiny.onnx")
        onnx.save(onnx.parser.parse_model(_TINY), tiny)
        for _ in range(_REPEATS):
            for name, model in models.items():
                command = [sys.executable, __file__, *map(str, (name, tiny, model, case, threads, precision))]
                samples[name].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    return {
        name: {key: statistics.median(s[key] for s in runs) for key in runs[0]}
        for name, runs in samples.items()
    }


if __name__ == "__main__":
    print(json.dumps(_measure_here(*sys.argv[1:])))
