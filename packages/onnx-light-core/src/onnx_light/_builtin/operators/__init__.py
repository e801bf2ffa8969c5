"""The operators' records and their NumPy kernels, which are the fallback for every dtype.

Each module without a leading underscore is a family. Its kernels are its module-level `Kernel` objects and
the contents of its `KERNELS` list. It declares records with `_records.record`, or lists them in `SCHEMAS`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

from onnx_light import Kernel, Schema

from ._records import RECORDS


def _families(package: ModuleType) -> Iterator[ModuleType]:
    """A folder that has a `KERNELS` list counts as one family."""
    for found in sorted(pkgutil.iter_modules(package.__path__), key=lambda found: found.name):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if found.ispkg and not hasattr(module, "KERNELS"):
            yield from _families(module)
        else:
            yield module


def _gather() -> tuple[list[Kernel], list[Schema]]:
    kernels: list[Kernel] = []
    schemas: list[Schema] = []
    for family in _families(importlib.import_module(__name__)):
        members = vars(family)
        kernels += [member for member in members.values() if isinstance(member, Kernel)]
        kernels += members.get("KERNELS", ())
        schemas += members.get("SCHEMAS", ())
    # A kernel is found twice where one family imports it from another.
    return list(dict.fromkeys(kernels)), [*RECORDS, *schemas]


KERNELS, SCHEMAS = _gather()
