"""The root holds no code: it depends on the three folders under packages/."""

import re
from pathlib import Path

from setuptools import setup

ROOT = Path(__file__).resolve().parent
SOURCE = ROOT / "PKG-INFO"  # An sdist has the version in its metadata, and a checkout in the core.
if not SOURCE.exists():
    SOURCE = ROOT / "packages/onnx-light-core/src/onnx_light/__init__.py"
VERSION = re.findall(r'^(?:Version: |__version__ = ")([\w.]+)', SOURCE.read_text("utf-8"), re.MULTILINE)[0]
NAMES = ["onnx-light-core", "onnx-light-cpu", "yaourt-fused-ops"]


def requirement(name: str) -> str:
    folder = ROOT / "packages" / name
    if not folder.is_dir():  # built from the sdist
        return f"{name}=={VERSION}"
    # pip reads a hyphenated folder as "name-version" and reuses its cached wheel after the sources change,
    # unless the URL ends in "/.". In pip's own temporary clone the cache is wanted: a pinned commit's root
    # wheel is cached too, and its paths outlive the clone.
    temporary = any(part.startswith(("pip-req-build-", "pip-install-")) for part in folder.parts)
    return f"{name} @ {folder.as_uri()}{'' if temporary else '/.'}"


setup(version=VERSION, install_requires=[requirement(name) for name in NAMES])
