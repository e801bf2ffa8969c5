"""onnx-light new-plugin"""

from __future__ import annotations

import argparse
import importlib.util
import keyword
import re
import shlex
import string
import sys
import tempfile
from pathlib import Path

from .._base.errors import InputError
from .._contract.libraries import RESERVED
from .._contract.native_kernels import get_include

_TEMPLATES = Path(__file__).with_name("templates")


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", text) or len(text) > 64:
        raise argparse.ArgumentTypeError(
            f"expected up to 64 letters and digits, joined by - or _, with a letter first; got {text!r}"
        )
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=_name, metavar="NAME", help="of the package, such as my-kernels")
    parser.add_argument("--cpp", action="store_true", help="write the kernel in C++")
    parser.add_argument(
        "--simd", action="store_true", help="start from a Gelu in C++ on the CPU plugin's vector type"
    )
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="default: ./NAME")


def _is_taken(module: str) -> bool:
    if module in RESERVED or keyword.iskeyword(module) or module in sys.stdlib_module_names:
        return True
    found = importlib.util.find_spec(module)
    return found is not None and found.origin is not None  # A plain folder has no origin.


def _cpu_package() -> Path:
    """Returns the folder of the CPU plugin, without importing that."""
    found = importlib.util.find_spec("onnx_light_cpu")
    if found is None or found.origin is None:
        raise InputError("--simd needs the package onnx-light-cpu, which has the vector type: install it")
    return Path(found.origin).parent


def _files(package: str, module: str, cpp: bool, simd: bool) -> dict[str, str]:
    """Returns the text of each file, by its path in the package. A later template wins over an earlier."""
    templates = [_TEMPLATES / "common", _TEMPLATES / ("cpp" if cpp else "python")]
    includes = [Path(get_include())] if cpp else []
    if simd:
        templates.append(_cpu_package() / "template")
        includes.append(_cpu_package() / "include")
    source = f"src/{module}/{'kernels.cpp' if cpp else '__init__.py'}"
    files = {}
    for root in templates:
        for path in root.rglob("*.in"):
            template = string.Template(path.read_text("utf-8"))
            name = path.relative_to(root).as_posix().removesuffix(".in").replace("MODULE", module)
            files[name] = template.substitute(package=package, module=module, source=source)
    for headers in includes:
        for path in headers.rglob("*.h"):
            files[f"include/{path.relative_to(headers).as_posix()}"] = path.read_text("utf-8")
    return files


def _write(folder: Path, files: dict[str, str]) -> None:
    """Writes all the files, or none."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "package")
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, "utf-8")
        folder.mkdir(exist_ok=True)  # It may be the working directory, which must stay in place.
        for entry in list(draft.iterdir()):
            entry.rename(folder / entry.name)


def main(arguments: argparse.Namespace) -> None:
    module = arguments.name.lower().replace("-", "_")
    if _is_taken(module):
        raise InputError(f"the name {module!r} is taken by Python or an installed package; choose another")
    folder = (arguments.output or Path(arguments.name)).absolute()
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists and is not an empty folder")
        _write(folder, _files(arguments.name, module, arguments.cpp or arguments.simd, arguments.simd))
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None
    print(f"Wrote {folder}. Next:\n")
    print(f"  cd {shlex.quote(str(folder))}", '  pip install ".[test]"', "  pytest", sep="\n")
    print(f"  onnx-light check --library {module}")
