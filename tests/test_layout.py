"""The packages keep a shape that a newcomer can take in."""

import collections
from pathlib import Path

PACKAGES = Path(__file__).resolve().parents[1] / "packages"
SOURCES = {".py", ".pyi", ".cpp", ".h"}


def test_no_folder_has_more_than_25_files():
    files = [
        path
        for part in ("src", "native", "tests")
        for path in PACKAGES.glob(f"*/{part}/**/*")
        if path.suffix in SOURCES
    ]
    folder, count = collections.Counter(path.parent for path in files).most_common(1)[0]
    assert count <= 25, folder


def test_the_core_has_at_most_8_loose_private_modules():
    loose = list((PACKAGES / "onnx-light-core/src/onnx_light").glob("_[a-z]*.py"))
    assert 0 < len(loose) <= 8
