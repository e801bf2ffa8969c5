"""All packages have the version that the core's `__init__.py` states. An sdist has it in its metadata."""

import re
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
SOURCE = HERE / "PKG-INFO"
if not SOURCE.exists():
    SOURCE = HERE.parent / "onnx-light-core/src/onnx_light/__init__.py"
VERSION = re.findall(r'^(?:Version: |__version__ = ")([\w.]+)', SOURCE.read_text("utf-8"), re.MULTILINE)[0]

setup(version=VERSION, install_requires=[f"onnx-light-core>={VERSION}", "numpy", "onnx"])
