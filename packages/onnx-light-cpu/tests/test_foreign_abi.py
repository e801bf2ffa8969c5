"""A plugin that was built for another ABI is refused."""

import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

import onnx_light
from onnx_light import _native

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
