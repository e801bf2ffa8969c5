import os
import sys
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

INCLUDE = "src/onnx_light/include"
FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-ffp-contract=off", "-pthread", "-Wall", "-Wextra"]
SOURCES = [
    path for folder in ("python", "runtime", "kernels") for path in sorted(glob(f"native/{folder}/*.cpp"))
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
