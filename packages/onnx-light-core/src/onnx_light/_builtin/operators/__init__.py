"""The operators' records and their NumPy kernels, which are the fallback for every dtype.

Each module without a leading underscore is a family. Its kernels are its module-level `Kernel` objects and
the contents of its `KERNELS` list. It declares records with `_records.record`, or lists them in `SCHEMAS`.
A family is imported when a model first uses one of its operators, which `index.json` tells.
"""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ..._contract.catalog import Operator, by_operator
from ..._contract.kernel import Kernel
from ..._contract.libraries import BUILTIN

if TYPE_CHECKING:
    from ..._contract.schema import Schema

INDEX = Path(__file__).with_name("index.json")


@functools.cache
def _index() -> dict[str, dict[str, list[str]]]:
    """Returns the families of each operator, by domain and name. `ci/operator_table.py` writes them down."""
    return json.loads(INDEX.read_bytes())


def _families_in(package: ModuleType) -> Iterator[ModuleType]:
    import pkgutil

    for found in sorted(pkgutil.iter_modules(package.__path__), key=lambda found: found.name):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            yield from _families_in(module) if found.ispkg else [module]


@functools.cache
def all_families() -> list[ModuleType]:
    return list(_families_in(importlib.import_module(__name__)))


def _families_of(operator: Operator) -> list[ModuleType]:
    domain, op_type = operator
    if op_type not in _index().get(domain, ()):
        # It may be newer than the index. The core's own domain also has operators that are in no family.
        return all_families() if domain in _index() and domain != BUILTIN else []
    return [importlib.import_module(f"{__name__}.{name}") for name in _index()[domain][op_type]]


@functools.cache
def kernels_in(family: ModuleType) -> dict[Operator, list[Kernel]]:
    members = vars(family)
    named = [member for member in members.values() if isinstance(member, Kernel)]
    return by_operator([*named, *members.get("KERNELS", ())])


@functools.cache
def schemas_in(family: ModuleType) -> dict[Operator, list[Schema]]:
    """Returns those that it lists. The others are in `RECORDS`."""
    return by_operator(vars(family).get("SCHEMAS", ()))


def kernels_of(operator: Operator) -> list[Kernel]:
    found = (kernel for family in _families_of(operator) for kernel in kernels_in(family).get(operator, ()))
    return list(dict.fromkeys(found))  # A kernel is found twice where one family imports it from another.


def schemas_of(operator: Operator) -> list[Schema]:
    from ._records import RECORDS

    listed = [schema for family in _families_of(operator) for schema in schemas_in(family).get(operator, ())]
    return [*RECORDS.get(operator, ()), *listed]


def all_operators() -> list[Operator]:
    from ._records import RECORDS

    found = [operator for family in all_families() for operator in (*kernels_in(family), *schemas_in(family))]
    return list(dict.fromkeys([*found, *RECORDS]))


def all_kernels() -> list[Kernel]:
    return [kernel for operator in all_operators() for kernel in kernels_of(operator)]


def all_schemas() -> list[Schema]:
    return [schema for operator in all_operators() for schema in schemas_of(operator)]
