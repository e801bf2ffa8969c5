"""One way to open a model in each runtime, with the same threads and arithmetic."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

# Both peers report usage as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

Runner = Callable[[Mapping[str, Any]], list[Any]]

OURS, ORACLE, OPTIMIZED, OPENVINO = "onnx-light", "onnxruntime", "ort-optimized", "openvino"
NAMES = (OURS, ORACLE, OPTIMIZED, OPENVINO)


def open_model(runtime: str, model: Path, threads: int, precision: str = "float32") -> Runner:
    """`precision` applies to onnx-light alone."""
    if runtime == OURS:
        import onnx_light

        options: dict[str, Any] = {} if precision == "float32" else {"precision": precision}
        return partial(onnx_light.InferenceSession(str(model), threads=threads, **options).run, None)
    if runtime == OPENVINO:
        return _openvino(model, threads)

    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4
    return partial(
        onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"]).run, None
    )


def _openvino(model: Path, threads: int) -> Runner:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # Otherwise it computes in bfloat16 wherever the CPU can.
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(dict(feeds), share_inputs=True, share_outputs=True).to_tuple())


def optimized_copy(model: Path, model_type: str, heads: int, hidden: int) -> Path:
    """Returns the model after onnxruntime's offline transformers optimizer, kept beside the original."""
    folder = model.with_name(f"ort-optimized-{metadata.version('onnxruntime')}")
    if not folder.exists():
        from onnxruntime.transformers.optimizer import optimize_model

        with tempfile.TemporaryDirectory(dir=model.parent) as scratch:
            result = Path(scratch, "result")
            result.mkdir()
            optimized = optimize_model(str(model), model_type, heads, hidden)
            optimized.save_model_to_file(str(result / model.name))
            result.rename(folder)
    return folder / model.name


def hold_to_avx2() -> None:
    """Call it before any model is opened. onnxruntime has no such switch."""
    os.environ["ONNX_LIGHT_CPU_SIMD"] = "avx2"
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"


def versions() -> dict[str, str]:
    found = {}
    for package in ("onnx-light-core", "onnx-light-cpu", "onnxruntime", "openvino"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
