"""C++ plugins with planted faults, and one that was written for the first release."""

import re
import shlex
import signal
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from native_plugins import compiled_plugin
from plugin_support import X, run, unary

import onnx_light
from onnx_light._tools.check.runner import check
from onnx_light.testing import check_library

DATA = Path(__file__).parents[1] / "data"
pytestmark = pytest.mark.slow


def test_check_names_each_fault_saves_its_case_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    plugin = compiled_plugin(DATA / "faulty_kernels.cpp", "faulty", tmp_path, onnx_light.get_include())

    reports = {report.name.rpartition(":")[2]: report for report in check(plugin)}

    for op_type, word in ("Abs", signal.SIGSEGV.name), ("Ceil", "overrun"), ("Floor", "overrun"):
        (mismatch,) = reports[op_type].mismatches
        assert word in mismatch
        *_, model, _, inputs = shlex.split(re.search("onnx-light run .*", mismatch)[0])
        assert onnx.load(model).graph.node[0].op_type == op_type
        assert len(np.load(inputs)) == 1
    for op_type in "Sqrt", "Exp":
        assert reports[op_type].passed
        assert not reports[op_type].mismatches

    assert [kernel.op_type for kernel in plugin.kernels if kernel.any_layout] == ["Sqrt"]
    session = onnx_light.InferenceSession(unary("Exp"), plugins=[plugin], device="GPU1")
    assert session.explain()[0].kernel.endswith(":GPU1:ai.onnx:Exp")
    assert run(session) == pytest.approx(np.exp(X))


def test_a_plugin_built_against_the_first_releases_headers_passes_check(tmp_path):
    folder = DATA / "plugin-0.1.0"
    plugin = compiled_plugin(folder / "kernels.cpp", "released", tmp_path, folder / "include")
    check_library(plugin)
    assert all(report.passed for report in check(plugin))
