"""`onnx-light new-plugin`, down to installing what it writes."""

import importlib.metadata
import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import onnx_light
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


def clean_environment(folder):
    """A function that runs the Python of a new environment, which has the core without compiling it again."""
    venv.create(folder)
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables["CXXFLAGS"] = "-Wall -Wextra -Werror"

    def run(*arguments, cwd=folder, python=python):
        done = subprocess.run([python, *arguments], cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(*arguments):
        run("-m", "pip", "--python", python, *arguments, python=sys.executable)

    if wheels := os.environ.get("ONNX_LIGHT_WHEELS"):
        pip("install", *Path(wheels).absolute().glob("onnx_light_core-*.whl"), "pytest")
    else:
        packages = run("-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
        paths = [str(Path(onnx_light.__file__).parents[1]), *site.getsitepackages()]
        Path(packages, "core.pth").write_text("\n".join(paths))
        # The other plugins of this environment show through, but not an editable install's sources.
        others = [point.name for point in importlib.metadata.entry_points(group="onnx_light.kernels")]
        variables["ONNX_LIGHT_DISABLE_PLUGINS"] = ",".join(others)
    return run, pip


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
