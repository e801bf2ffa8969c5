"""Writes a model in its simplified form."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._base.errors import InputError, suggest
from .._load import ModelLike, open_source
from .._ort.options import SessionOptions
from .._session.optimized import Optimization, write_optimized
from .._session.settings import configure


def optimize(
    model: ModelLike, output: str | os.PathLike[str], *, dims: Mapping[str, int] | None = None
) -> Optimization:
    """Writes the folded, simplified model as standard ONNX, and returns what each rewrite did.

    `dims` fixes the sizes of named input dimensions. The model may have operators that no kernel runs.
    """
    source, options = open_source(model), SessionOptions()
    for name, size in (dims or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    builder, settings = configure(source, options)
    with builder.working():
        inputs = source.parse()[0].graph.input
    known = {dim.dim_param for declared in inputs for dim in declared.type.tensor_type.shape.dim} - {""}
    for name in dims or ():
        if name not in known:
            raise InputError(f"no input has a dimension named {name!r}.{suggest(name, map(str, known))}")
    return write_optimized(builder, settings.options, output)
