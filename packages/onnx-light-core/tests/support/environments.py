"""A new Python environment, for tests that install plugins."""

import importlib.metadata
import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import onnx_light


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
