"""The built-in NumPy kernels: the fallback for every dtype, and what folds constants.

Each module or sub-package without a leading underscore is a family. Its kernels are its module-level `Kernel`
objects and the contents of its `KERNELS` list; its schemas are in `SCHEMAS`.
"""

from __future__ import annotations

import importlib
import pkgutil

from onnx_light import Kernel, Schema

from ._records import RECORDS


def _gather() -> tuple[list[Kernel], list[Schema]]:
    # Keyed by identity, because one family may import a kernel of another.
    kernels: dict[int, Kernel] = {}
    schemas: list[Schema] = []
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__)):
        if not name.startswith("_"):
            members = vars(importlib.import_module(f"{__name__}.{name}"))
            found = [*members.values(), *members.get("KERNELS", ())]
            kernels.update((id(member), member) for member in found if isinstance(member, Kernel))
            schemas += members.get("SCHEMAS", ())
    return list(kernels.values()), [*RECORDS, *schemas]


KERNELS, SCHEMAS = _gather()
