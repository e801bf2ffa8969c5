"""CMakeLists.txt says how the extension module is built."""

import os
import re
import runpy
import shutil
from pathlib import Path
from typing import ClassVar

from setuptools import setup
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# The build needs these parts of the core. A checkout has them next door, and an sdist holds a copy.
CORE_FOLDERS = ["cmake", "src/onnx_light/include"]
VERSION_FILE = "src/onnx_light/__init__.py"
CORE_COPY = HERE / "core"
CORE = CORE_COPY if CORE_COPY.is_dir() else HERE.parent / "onnx-light-core"


class SdistWithCoreFolders(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        for folder in CORE_FOLDERS:
            shutil.copytree(CORE / folder, Path(base_dir, CORE_COPY.name, folder), dirs_exist_ok=True)
        shutil.copy(CORE / VERSION_FILE, Path(base_dir, CORE_COPY.name, VERSION_FILE))


cmake = runpy.run_path(str(CORE / "cmake/cmake_build.py"))
options = {
    "ONNX_LIGHT_CPU_BUILD_PYTHON": True,
    "ONNX_LIGHT_CPU_WITH_ONNX_LIGHT": False,
    "ONNX_LIGHT_CORE_SOURCE": CORE.as_posix(),
    "CMAKE_DISABLE_FIND_PACKAGE_onnx_light": True,  # An installed SDK may be of another version.
}


class Build(cmake["CMakeBuild"]):
    user_options: ClassVar = [
        *cmake["CMakeBuild"].user_options,
        ("onnx-light-source", None, "build in --build-temp, against the core's sources on PYTHONPATH"),
    ]
    boolean_options: ClassVar = [*cmake["CMakeBuild"].boolean_options, "onnx-light-source"]

    def initialize_options(self) -> None:
        super().initialize_options()
        self.onnx_light_source = False

    def cmake_folder(self) -> Path:
        return Path(self.build_temp, "cmake") if self.onnx_light_source else super().cmake_folder()

    def run(self) -> None:
        if self.onnx_light_source:
            options["ONNX_LIGHT_CORE_SOURCE"] = core_on_python_path().as_posix()
        super().run()


def core_on_python_path() -> Path:
    for entry in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        for folder in Path(entry), Path(entry).parent, Path(entry, "packages", "onnx-light-core"):
            if all((folder / needed).is_dir() for needed in CORE_FOLDERS):
                return folder.resolve()
    raise SystemExit("--onnx-light-source needs the folder of onnx-light-core's sources on PYTHONPATH")


os.chdir(HERE)  # setuptools reads pyproject.toml from there, wherever this script was started.
version = re.findall(r'^__version__ = "(.+?)"', (CORE / VERSION_FILE).read_text("utf-8"), re.MULTILINE)[0]
setup(
    version=version,
    install_requires=[f"onnx-light-core>={version}"],
    ext_modules=[cmake["CMakeExtension"]("onnx_light_cpu._cpu", "onnx_light_cpu_python", options)],
    cmdclass={"build_ext": Build, "sdist": SdistWithCoreFolders},
)
