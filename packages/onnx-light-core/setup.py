import json
import os
import sys
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

INCLUDE = "src/onnx_light/include"
BUILD = json.loads(Path("native/build.json").read_text())  # CMake reads it too
FLAGS = ["/O2", *BUILD["flags"]["msvc"]] if sys.platform == "win32" else ["-O3", *BUILD["flags"]["gnu"]]
SOURCES = [
    path for folder in ("python", *BUILD["folders"]) for path in sorted(glob(f"native/{folder}/*.cpp"))
]

ParallelCompile("ONNX_LIGHT_BUILD_JOBS").install()
setup(
    ext_modules=[
        Pybind11Extension(
            "onnx_light._native",
            SOURCES,
            include_dirs=[INCLUDE],
            cxx_std=17,
            extra_compile_args=FLAGS + ["-Werror"] * bool(os.environ.get("ONNX_LIGHT_WERROR")),
            extra_link_args=[flag for flag in FLAGS if flag == "-pthread"],
            depends=sorted(glob("native/**/*.h", recursive=True) + glob(f"{INCLUDE}/**/*.h", recursive=True)),
        )
    ]
)
