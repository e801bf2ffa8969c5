"""Lets setuptools build an extension module with CMake and Ninja. The setup.py of both packages uses it."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext


class CMakeExtension(Extension):
    """A module that is the CMake target `target`, when the package is configured with `options`."""

    def __init__(self, name: str, target: str, options: Mapping[str, object]) -> None:
        super().__init__(name, sources=[])
        self.target = target
        self.options = options


class CMakeBuild(build_ext):
    def cmake_folder(self) -> Path:
        """pip gives each build a new temporary folder. This one stays, so the next build is incremental."""
        return Path("build", f"cmake-{sys.implementation.cache_tag}-{sysconfig.get_platform()}")

    def build_extension(self, extension: CMakeExtension) -> None:
        folder = self.cmake_folder().resolve()
        options = {
            "CMAKE_BUILD_TYPE": "Debug" if self.debug else "Release",
            # pip installs Ninja anew for each build, so the path that CMake remembers is gone.
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja") or "ninja",
            "CMAKE_COMPILE_WARNING_AS_ERROR": bool(os.environ.get("ONNX_LIGHT_WERROR")),
            "Python_EXECUTABLE": sys.executable,
            "ONNX_LIGHT_INSTALL": False,
            **extension.options,
        }
        if sys.platform == "darwin":
            options["CMAKE_OSX_ARCHITECTURES"] = ";".join(macos_slices(os.environ, sysconfig.get_platform()))
        configure = ["cmake", "-S", ".", "-B", str(folder), "-G", "Ninja", "--log-level=WARNING"]
        configure += [f"-D{name}={value}" for name, value in options.items()]
        if self.force or not _can_reuse(folder):
            shutil.rmtree(folder, ignore_errors=True)
        _run(configure, extension)
        (folder / _SETTINGS_FILE).write_text(_settings())

        jobs = os.environ.get("ONNX_LIGHT_BUILD_JOBS") or self.parallel or os.cpu_count() or 1
        _run(["cmake", "--build", str(folder), "--target", extension.target, f"-j{jobs}"], extension)

        destination = Path(self.get_ext_fullpath(extension.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # Writing into it would crash the processes that have loaded it.
        shutil.copy2(folder / destination.name, destination)


def macos_slices(environment: Mapping[str, str], platform: str) -> list[str]:
    """Returns the processors that ARCHFLAGS names, or else those that the wheel's tag will promise."""
    if named := re.findall(r"-arch\s+(\w+)", environment.get("ARCHFLAGS", "")):
        return named
    processor = platform.rpartition("-")[2]
    return ["arm64", "x86_64"] if processor == "universal2" else [processor]


def _run(command: list[str], extension: Extension) -> None:
    """A traceback would push CMake's own message out of sight."""
    if subprocess.run(command).returncode != 0:
        raise SystemExit(f"error: {extension.name} could not be built. CMake's message above says why.")


_SETTINGS_FILE = "settings.txt"


def _settings() -> str:
    """Returns the settings that CMake reads only when it first configures a folder."""
    variables = [os.environ.get(name) for name in ("CXX", "CXXFLAGS", "LDFLAGS")]
    return repr([os.getcwd(), shutil.which("c++"), sys.base_prefix, *variables])


def _can_reuse(folder: Path) -> bool:
    file = folder / _SETTINGS_FILE
    return file.exists() and file.read_text() == _settings()
