import json
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
IN_SDIST = HERE / "core_include"
CORE = IN_SDIST if IN_SDIST.is_dir() else HERE.parent / "onnx-light-core/src/onnx_light/include"
CONFIG = json.loads((HERE / "native/targets.json").read_text())
TARGETS = CONFIG["any"] | CONFIG.get(platform.machine().lower().replace("amd64", "x86_64"), {})


class BuildPerTarget(build_ext):
    """Compiles native/simd once for each target, and everything in parallel."""

    def build_extension(self, ext: Extension) -> None:
        def compile_one(source: str, target: str = "") -> str:
            return self.compiler.compile(
                [source],
                output_dir=os.path.join(self.build_temp, target),
                macros=[("OL_TARGET", target)] if target else [],
                include_dirs=ext.include_dirs,
                extra_postargs=ext.extra_compile_args + TARGETS.get(target, []),
            )[0]

        jobs = [(source, "") for source in ext.sources]
        jobs += [(source, target) for target in TARGETS for source in sorted(glob("native/simd/*.cpp"))]
        first = compile_one(*jobs.pop())  # alone, since some compilers set themselves up on first use
        with ThreadPoolExecutor(int(os.environ.get("ONNX_LIGHT_BUILD_JOBS", 0)) or os.cpu_count()) as pool:
            objects = [*pool.map(lambda job: compile_one(*job), jobs), first]
        sources, ext.sources, ext.extra_objects, self.force = ext.sources, [], objects, True
        try:
            super().build_extension(ext)
        finally:
            ext.sources = sources


class SdistWithCoreHeaders(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        shutil.copytree(CORE, Path(base_dir, IN_SDIST.name), dirs_exist_ok=True)


setup(
    cmdclass={"build_ext": BuildPerTarget, "sdist": SdistWithCoreHeaders},
    ext_modules=[
        Pybind11Extension(
            "onnx_light_cpu._cpu",
            ["native/module.cpp", *sorted(glob("native/kernels/*.cpp"))],
            include_dirs=[os.path.relpath(CORE, HERE)],  # relative, so that a compiler cache can be shared
            cxx_std=17,
            language="c++",
            extra_compile_args=CONFIG["common"] + ["-Werror"] * bool(os.environ.get("ONNX_LIGHT_WERROR")),
        )
    ],
)
