"""The benchmarks' commands on a toy zoo. No test here reads a timing."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
X = np.linspace(1, 2, 8, dtype=np.float32)


def test_a_wrong_model_fails_the_run_and_gets_no_speed(tmp_path):
    for name, call in (("a&b", "Neg(x)"), ("noise", "RandomUniformLike(x)")):
        (tmp_path / name).mkdir()
        text = f'<ir_version: 8, opset_import: ["": 17]> g (float[8] x) => (float[8] y) {{ y = {call} }}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / name / "model.onnx")
        np.savez(tmp_path / name / "only.npz", x=X)
    command = [sys.executable, BENCHMARKS / "run.py", "a&b", "noise", "--zoo", ".", "--peers", "onnxruntime"]
    command += ["--rounds", "1", "--seconds", "0", "--json", "out.json", "--chart", "out.svg"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stdout.splitlines()[-1:]) == (
        1,
        ["onnx-light FAILED 1 of 2 cases: noise/only"],
    ), done
    right, wrong = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert (right["faults"], list(right["speed"])) == ({}, ["onnxruntime"])
    assert wrong["faults"]["onnx-light"].startswith("wrong")
    assert wrong["speed"] == {}
    assert {"a&b/only", "not timed"} <= set(ElementTree.parse(tmp_path / "out.svg").getroot().itertext())
