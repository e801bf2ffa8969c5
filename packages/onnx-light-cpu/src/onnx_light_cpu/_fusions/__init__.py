"""The rewrites, one family a module, each with its REWRITES and SCHEMAS. Their order is in `order.py`."""

from __future__ import annotations

import importlib
import pkgutil

from onnx_light import Rewrite, Schema

_FAMILIES = [importlib.import_module(f".{found.name}", __name__) for found in pkgutil.iter_modules(__path__)]
REWRITES: list[Rewrite] = [rewrite for family in _FAMILIES for rewrite in getattr(family, "REWRITES", ())]
SCHEMAS: list[Schema] = [schema for family in _FAMILIES for schema in getattr(family, "SCHEMAS", ())]
