"""One runtime a process, whichever extension is loaded first; and none for a plugin of another ABI."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import onnx_light
from onnx_light import _native
from onnx_light_cpu import _cpu

CHECKOUT = Path(__file__).resolve().parents[3]
FILES = {module.__name__: module.__file__ for module in (_native, _cpu)}

# An ordinary import of the plugin's package would load the core first, so the first file is opened directly.
SCRIPT = """
import importlib.machinery, importlib.util, json, sys
first, path, second = sys.argv[1:]
spec = importlib.util.spec_from_file_location(first, path)
sys.modules[first] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[first])
assert second not in sys.modules
importlib.import_module(second)

import numpy, onnx.parser, onnx_light, onnx_light_cpu
onnx_light_cpu.register_kernels()
session = onnx_light.InferenceSession(onnx.parser.parse_model('''
    <ir_version: 8, opset_import: ["" : 18]>
    g (float[3] x) => (int32[3] y) { a = Abs(x)  y = Cast<to = 6>(a) }
'''))
print(json.dumps({
    "files": {name: importlib.import_module(name).__file__ for name in (first, second)},
    "steps": [[step.library, step.native] for step in session.explain()],
    "y": session.run(None, {"x": numpy.float32([-1, 2, -3])})[0].tolist(),
}))
"""

PLUGIN = """
#include <onnx_light/python.h>
PyMODINIT_FUNC PyInit_foreign() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "foreign"};
  static onnx_light::core::runtime::KernelList list("foreign");
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddObject(module, "kernels", ExportKernels(list));
  return module;
}
"""


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("in_checkout", [True, False])
@pytest.mark.parametrize("order", [list(FILES), list(FILES)[::-1]], ids=["core first", "plugin first"])
def test_either_order_gives_one_runtime(order, in_checkout, tmp_path):
    first, second = order
    result = python("-c", SCRIPT, first, FILES[first], second, cwd=CHECKOUT if in_checkout else tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout) == {
        "files": FILES,
        "steps": [["onnx_light_cpu", True], ["onnx_light", True]],
        "y": [1, 2, 3],
    }


@pytest.mark.skipif(sys.platform != "linux", reason="the compiler's command is that of Linux")
def test_a_plugin_for_another_abi_is_refused_with_both_versions(tmp_path):
    headers = shutil.copytree(onnx_light.get_include(), tmp_path / "include")
    abi = headers / "onnx_light/abi.h"
    abi.write_text(re.sub(r"(define OL_ABI_VERSION) \d+", r"\1 77", abi.read_text()))
    (tmp_path / "foreign.cpp").write_text(PLUGIN)
    options = ["-std=c++17", "-shared", "-fPIC", f"-I{headers}", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["c++", *options, "foreign.cpp", "-o", "foreign.so"], cwd=tmp_path, check=True)

    result = python(
        "-c", "import foreign, onnx_light; onnx_light.native_kernels(foreign.kernels)", cwd=tmp_path
    )
    assert result.returncode == 1
    assert "OnnxLightError" in result.stderr
    assert f"ABI version 77 and this runtime has ABI version {_native.ABI_VERSION}" in result.stderr
