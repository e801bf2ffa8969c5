"""Compiles one C++ file into a plugin."""

import importlib.util
import subprocess
import sysconfig

from plugin_support import Plugin

import onnx_light


def compiled_plugin(source, name, folder, *includes):
    target = folder / f"{name}.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror"]
    paths = [f"-I{path}" for path in (*includes, sysconfig.get_path("include"))]
    subprocess.run(["c++", *flags, *paths, source, "-o", target], check=True)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, target))
    return Plugin(*onnx_light.native_kernels(module.kernels))
