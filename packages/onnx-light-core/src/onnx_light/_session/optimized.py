"""Writes a session's model, simplified, for `onnx-light optimize` and `optimized_model_filepath`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import InputError
from .._base.saving import check_target
from .._export.files import SMALLEST_EXTERNAL, save_model
from .._export.simplified import Change, simplified
from .._native import Resources
from .._ort.options import GraphOptimizationLevel, SessionOptions
from .._plan.builder import Builder
from .._show.blocks import Block, Shown, Table
from .._show.words import count, some

_MOST_OPERATORS = 8
_DATA_FILE = "session.optimized_model_external_initializers_file_name"
_SMALLEST = "session.optimized_model_external_initializers_min_size_in_bytes"


@dataclass(frozen=True, repr=False)
class Optimization(Shown):
    """What simplifying a model has changed."""

    files: tuple[str, ...]
    """The model, and then its external data if it has any."""
    nodes_before: int
    nodes_after: int
    changes: tuple[Change, ...]
    """In the order in which they were made. A rewrite that changed nothing is left out."""

    def blocks(self) -> Iterator[Block]:
        files = " and ".join(self.files)
        yield f"{count(self.nodes_before, 'node')} became {self.nodes_after}. Wrote {files}."
        if self.changes:
            rows = (
                (change.rewrite, _listed(change.removed), _listed(change.added)) for change in self.changes
            )
            yield Table("Rewrites", ["Rewrite", "Removed", "Added"], rows)


def _listed(counts: Mapping[str, int]) -> str | None:
    return some([f"{total} {operator}" for operator, total in counts.items()], _MOST_OPERATORS) or None


def write_optimized(
    builder: Builder, options: SessionOptions, target: str | os.PathLike[str]
) -> Optimization:
    path, entries, source = Path(target), options.config_entries(), builder.source
    if entries.get("session.save_model_format", "ORT" if path.suffix == ".ort" else "ONNX") != "ONNX":
        raise InputError(f"cannot write {path} in onnxruntime's own .ort format: name an .onnx file")
    smallest = str(entries.get(_SMALLEST, SMALLEST_EXTERNAL))
    if not smallest.isdecimal():
        raise InputError(f"{_SMALLEST} must be a whole number from 0 up, not {smallest!r}")
    with builder.working():
        sources = source.paths()
        check_target(path, sources)
        folding = Resources(builder.resources.threads, 0, builder.resources.flush_denormals)
        result = simplified(
            source,
            builder.registry,
            builder.tuned,
            folding,
            builder.limits,
            optimize=builder.optimize,
            # onnxruntime's tools ask for this level, and then look for the patterns that exporters write.
            follows_shapes=options.graph_optimization_level != GraphOptimizationLevel.ORT_ENABLE_BASIC,
        )
    files = save_model(
        result.model,
        path,
        sources,
        external=bool(source.external.opened or entries.get(_DATA_FILE)),
        location=entries.get(_DATA_FILE, ""),
        smallest=int(smallest),
    )
    return Optimization(tuple(map(str, files)), result.nodes_before, result.nodes_after, result.changes)
