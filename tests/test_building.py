"""What the build decides for compilers and systems that this machine is not, and the one version."""

import importlib.metadata
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import onnx_light
import onnx_light_cpu
import yaourt

PACKAGES = Path(__file__).parents[1] / "packages"
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="it needs CMake")


def test_the_check_of_a_wheel_passes_and_a_free_threaded_python_keeps_its_gil_off():
    environment = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    output = subprocess.check_output([sys.executable, PACKAGES.parent / "ci/smoke.py"], env=environment)
    assert b"on onnx_light_cpu" in output


def test_all_packages_have_the_version_of_the_core():
    installed = importlib.metadata.version("onnx-light-core")
    assert onnx_light.__version__ == installed == onnx_light_cpu.__version__ == yaourt.__version__


@needs_cmake
@pytest.mark.parametrize(
    ("compiler", "version", "flag", "is_refused"),
    [
        ("MSVC", "19.40", "MSVC", True),
        ("Clang", "19.1", "MSVC", True),
        ("GNU", "14.2", "WIN32", True),
        ("GNU", "11.4", "UNIX", True),
        ("GNU", "12.1", "UNIX", False),
        ("Clang", "19.1", "WIN32", False),
        ("AppleClang", "16.0", "APPLE", False),
    ],
)
def test_a_compiler_that_cannot_build_the_plugin_is_told_what_to_do(
    compiler, version, flag, is_refused, tmp_path
):
    script = tmp_path / "check.cmake"
    targets = (PACKAGES / "onnx-light-cpu/cmake/targets.cmake").as_posix()
    lines = [
        "cmake_minimum_required(VERSION 3.19)",
        f'include("{targets}")',
        "onnx_light_cpu_require_compiler()",
    ]
    script.write_text("\n".join(lines))
    settings = [
        f"-DCMAKE_CXX_COMPILER_ID={compiler}",
        f"-DCMAKE_CXX_COMPILER_VERSION={version}",
        f"-D{flag}=1",
    ]
    done = subprocess.run(["cmake", *settings, "-P", script], capture_output=True, text=True)
    assert (done.returncode != 0) == is_refused
    assert ("set the environment variable CXX to clang++" in " ".join(done.stderr.split())) == is_refused


@needs_cmake
@pytest.mark.skipif(not shutil.which("c++"), reason="it needs a compiler")
def test_a_universal_build_for_macos_gives_each_slice_its_own_targets(tmp_path):
    """CMake is told that the compiler works, and only writes the commands."""
    (tmp_path / "flags.cmake").write_text("set(CMAKE_CXX_COMPILE_FEATURES cxx_std_17)")
    options = {
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_OSX_ARCHITECTURES": "arm64;x86_64",
        "CMAKE_CXX_COMPILER_ID_RUN": 1,
        "CMAKE_CXX_COMPILER_ID": "Clang",
        "CMAKE_CXX_COMPILER_VERSION": "16.0",
        "CMAKE_CXX_COMPILER_FORCED": 1,
        "CMAKE_CXX_STANDARD_COMPUTED_DEFAULT": 17,
        "CMAKE_CXX_EXTENSIONS_COMPUTED_DEFAULT": "ON",
        "CMAKE_INSTALL_NAME_TOOL": "true",
        "CMAKE_PROJECT_INCLUDE": tmp_path / "flags.cmake",
        "CMAKE_EXPORT_COMPILE_COMMANDS": 1,
        "ONNX_LIGHT_CPU_WITH_ONNX_LIGHT": 0,
    }
    settings = [f"-D{name}={value}" for name, value in options.items()]
    subprocess.run(["cmake", "-S", PACKAGES / "onnx-light-cpu", "-B", tmp_path, *settings], check=True)
    slices = {}
    for entry in json.loads((tmp_path / "compile_commands.json").read_text()):
        words = entry["command"].split()
        target = next((word.partition("=")[2] for word in words if word.startswith("-DOL_TARGET=")), "once")
        slices.setdefault(target, set()).update(
            words[i + 1] for i, word in enumerate(words) if word == "-arch"
        )
    both = {"arm64", "x86_64"}
    assert slices == {"once": both, "baseline": both, "avx2": {"x86_64"}, "avx512": {"x86_64"}}


@pytest.mark.parametrize(
    ("flags", "platform", "slices"),
    [
        ("", "macosx-10.13-universal2", ["arm64", "x86_64"]),
        ("", "macosx-14.0-arm64", ["arm64"]),
        ("-arch x86_64", "macosx-10.13-universal2", ["x86_64"]),
    ],
)
def test_macos_builds_the_slices_that_the_wheel_promises(flags, platform, slices):
    pytest.importorskip("setuptools")
    build = runpy.run_path(str(PACKAGES / "onnx-light-core/cmake/cmake_build.py"))
    assert build["macos_slices"]({"ARCHFLAGS": flags}, platform) == slices
