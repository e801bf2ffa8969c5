"""What this machine can do at best, and how much work a case asks of it."""

from __future__ import annotations

import ctypes
import json
import math
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

_FLOATS_READ = 1 << 28  # That is 1 GiB, well past any cache.
_TRIES = 7


def _best_rate(work: Callable[[int], float], threads: int) -> float:
    best = 0.0
    with ThreadPoolExecutor(threads) as pool:  # ctypes releases the GIL.
        for _ in range(_TRIES):
            start = time.perf_counter()
            done = sum(pool.map(work, range(threads)))
            best = max(best, done / (time.perf_counter() - start))
    return best


def measure_machine(threads: int, avx2: bool) -> dict[str, float]:
    """Compiles and times limits.c. Needs GCC or Clang, as `cc` or `$CC`."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "limits.so")
        flags = ["-O3", "-ffp-contract=fast", *(["-mavx2", "-mfma"] if avx2 else ["-march=native"])]
        source = Path(__file__).with_suffix(".c")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, "-shared", "-fPIC", str(source), "-o", str(path)], check=True)
        library = ctypes.CDLL(str(path))
    library.multiply_add.argtypes = [ctypes.c_size_t]
    library.read_memory.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    library.multiply_add.restype = library.read_memory.restype = ctypes.c_double
    parts = np.array_split(np.ones(_FLOATS_READ, np.float32), threads)
    return {
        "flops_per_second": _best_rate(lambda _: library.multiply_add(50_000_000), threads),
        "bytes_per_second": _best_rate(
            lambda i: library.read_memory(parts[i].ctypes.data, parts[i].size), threads
        ),
    }


def _multiplications(op_type: str, inputs: list[list[int]], outputs: list[list[int]]) -> int:
    match op_type:
        case "MatMul":
            return math.prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            return math.prod(inputs[0]) * outputs[0][1]
        case "Conv":
            return math.prod(outputs[0]) * math.prod(inputs[1][1:])
        case "ConvTranspose":
            return math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case "LSTM" | "GRU" | "RNN":
            return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    return 0


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _weight_bytes(model: Path) -> int:
    """Leaves out tables that are only looked up in, since a run reads a few of their rows."""
    graph = onnx.load(model, load_external_data=False).graph
    read = {name for node in _nodes(graph) if not node.op_type.startswith("Gather") for name in node.input}
    return sum(
        onnx.external_data_helper.ExternalDataInfo(weight).length or weight.ByteSize()
        for weight in graph.initializer
        if weight.name in read
    )


def measure_work(model: Path, feeds: Mapping[str, Any]) -> dict[str, float]:
    """Takes shapes from onnxruntime's profile of an unoptimized run, which follows loops and branches."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")  # It hides weights' shapes.
        options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        outputs = session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))

    multiplications = 0
    for step in (event["args"] for event in events if "output_type_shape" in event.get("args", {})):
        shapes = (
            [s for entry in step[key] for s in entry.values()]
            for key in ("input_type_shape", "output_type_shape")
        )
        multiplications += _multiplications(step["op_name"], *shapes)
    moved = sum(x.nbytes for x in (*feeds.values(), *outputs) if isinstance(x, np.ndarray))
    return {"flops": 2 * multiplications, "bytes": _weight_bytes(model) + moved}
