"""CMakeLists.txt says how the extension module is built."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# The build needs these folders of the core. A checkout has them next door, and an sdist holds a copy.
CORE_FOLDERS = ["cmake", "src/onnx_light/include"]
CORE_COPY = HERE / "core"
CORE = CORE_COPY if CORE_COPY.is_dir() else HERE.parent / "onnx-light-core"


class SdistWithCoreFolders(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        for folder in CORE_FOLDERS:
            shutil.copytree(CORE / folder, Path(base_dir, CORE_COPY.name, folder), dirs_exist_ok=True)


cmake = runpy.run_path(str(CORE / "cmake/cmake_build.py"))
options = {
    "ONNX_LIGHT_CPU_BUILD_PYTHON": True,
    "ONNX_LIGHT_CPU_WITH_ONNX_LIGHT": False,
    "ONNX_LIGHT_CORE_SOURCE": CORE.as_posix(),
    "CMAKE_DISABLE_FIND_PACKAGE_onnx_light": True,  # An installed SDK may be of another version.
}

setup(
    ext_modules=[cmake["CMakeExtension"]("onnx_light_cpu._cpu", "onnx_light_cpu_python", options)],
    cmdclass={"build_ext": cmake["CMakeBuild"], "sdist": SdistWithCoreFolders},
)
