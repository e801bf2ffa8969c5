"""`onnx-light new-plugin`, down to installing what it writes."""

import os
from pathlib import Path

import pytest
from environments import clean_environment

from onnx_light._cli import main


@pytest.mark.parametrize(
    "name", ["", "9lives", "../up", "a b", 'a"b', "a.b", "a--b", "$module", "é", "a" * 65]
)
def test_a_name_that_is_no_package_name_is_refused(name, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main(["new-plugin", name, "--output", str(tmp_path / "new")])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["class", "json", "NumPy", "onnx-light", "session"])
def test_a_name_that_is_taken_is_refused(name, tmp_path, capsys):
    assert main(["new-plugin", name, "--output", str(tmp_path / "new")]) == 1
    assert "is taken" in capsys.readouterr().err


def test_it_writes_into_an_empty_folder_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new-plugin", "My-Kernels", "--output", "."]) == 0
    assert sorted(os.listdir()) == ["README.md", "pyproject.toml", "src", "tests"]
    source = Path("src/my_kernels/__init__.py")
    source.write_text("mine")
    for folder, message in (".", "not an empty folder"), ("README.md/inside", "cannot write"):
        assert main(["new-plugin", "My-Kernels", "--output", folder]) == 1
        assert message in capsys.readouterr().err
    assert source.read_text() == "mine"


EXPLAIN = """
import numpy as np, onnx.parser, onnx_light
session = onnx_light.InferenceSession(onnx.parser.parse_model('''
    <ir_version: 10, opset_import: ["": 21, "in_python": 1, "in_cpp": 1]>
    g (float[N] x) => (float[N] y) { t = in_python.ScaledSquare<alpha = 2.0>(x) y = in_cpp.ScaledSquare(t) }
'''))
print([(step.kernel, step.native) for step in session.explain()])
print(session.run(None, {"x": np.array([1, -2], np.float32)})[0].tolist())
"""


@pytest.mark.slow
def test_both_plugins_install_register_and_pass_their_own_tests(tmp_path):
    run, pip = clean_environment(tmp_path / "environment")
    run("-m", "onnx_light", "new-plugin", "in-python", cwd=tmp_path)
    run("-m", "onnx_light", "new-plugin", "in-cpp", "--cpp", cwd=tmp_path)
    pip("install", tmp_path / "in-python", tmp_path / "in-cpp")

    assert run("-c", EXPLAIN).splitlines() == [
        "[('in_python:CPU:in_python:ScaledSquare', False), ('in_cpp:CPU:in_cpp:ScaledSquare', True)]",
        "[4.0, 64.0]",
    ]
    rows = [line.split() for line in run("-m", "onnx_light", "plugins").splitlines()]
    assert ["in_cpp", "in-cpp", "0.1.0", "global", "0", "1", "1", "0", "loaded"] in rows
    for package in "in-python", "in-cpp":
        assert "2 passed" in run("-m", "pytest", cwd=tmp_path / package)
    assert "1 ok, 0 with mismatches, 0 unchecked" in run("-m", "onnx_light", "check", "--library", "in_cpp")
