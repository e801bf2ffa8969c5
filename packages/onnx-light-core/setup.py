"""CMakeLists.txt says how the extension module is built."""

import runpy
from pathlib import Path

from setuptools import setup

cmake = runpy.run_path(str(Path(__file__).with_name("cmake") / "cmake_build.py"))
native = cmake["CMakeExtension"]("onnx_light._native", "onnx_light_python", {"ONNX_LIGHT_BUILD_PYTHON": True})

setup(ext_modules=[native], cmdclass={"build_ext": cmake["CMakeBuild"]})
