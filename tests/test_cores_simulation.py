"""The simulation of many cores, in benchmarks/cores.py."""

import importlib.util
from pathlib import Path

import numpy as np
import onnx
import pytest

SPEC = importlib.util.spec_from_file_location("cores", Path(__file__).parents[1] / "benchmarks/cores.py")
cores = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(cores)


@pytest.mark.parametrize(
    ("tasks", "threads", "end"),
    [([1] * 8, 4, 2), ([1] * 9, 4, 3), ([1, 1], 16, 1), ([3, 3, 1, 1], 2, 5), ([9, 1, 1, 1], 2, 9)],
)
def test_a_job_ends_with_its_slowest_thread(tasks, threads, end):
    assert cores.job_seconds(tasks, threads) == pytest.approx(end + cores.JOB_SECONDS, abs=1e-9)


def test_a_plan_for_more_threads_records_more_tasks(tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 18]> g (float[512, 512] x) => (y) { y = MatMul(x, x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    counts = []
    for threads in (1, 2, 16):
        recording = cores.Recording(tmp_path / "model.onnx", {"x": np.ones((512, 512), np.float32)}, threads)
        recording.add_run()
        counts.append(sum(map(len, recording.tasks)))
    assert 0 == counts[0] < counts[1] < counts[2]
