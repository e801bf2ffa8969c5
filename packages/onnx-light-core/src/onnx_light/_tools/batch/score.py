"""From Parquet files to Parquet files."""

from __future__ import annotations

import os
import pickle
import re
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ..._base.errors import InputError, OnnxLightError
from ..._session.settings import positive_integer
from ..._session.shipped import Shipped
from ..common import Model, Progress
from .dataset import find_shards
from .local import check_same_columns, refuse_known_nulls, scored, write_parts
from .output import check_apart, staged
from .predictor import Predictor

_PREDICTOR_ARGUMENTS = ("columns", "outputs", "prefix", "keep_inputs")


def _path(name: str, given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike) or "://" in str(given):
        raise InputError(f"{name} must be a path on a local or mounted file system, not {given!r}")
    return Path(given)


def _check_parts(folder: Path, source: Path, total: int) -> None:
    written, first = 0, None
    for path in sorted(folder.glob("*.parquet")):
        with pq.ParquetFile(path) as file:
            written += file.metadata.num_rows
            first = first or file.schema_arrow
            check_same_columns(first, file.schema_arrow)
    if written != total:
        raise OnnxLightError(f"{written} rows were scored, and {source} had {total}: did it change?")


def score(
    model: Model,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    batch_size: int = 256,
    overwrite: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> int:
    """Scores a Parquet file, or a folder of them, into a folder, in order. Returns the number of rows.

    Args:
        overwrite: Replace the parts that an earlier call wrote to `output`, once the new ones are complete.
        ray: The address of a Ray cluster, or "local" to start one. Without it, this process does the work.
        workers: The most Ray workers; by default as many as fit. Each takes `threads` CPUs, by default 1.
        options: For `Predictor`, and through it for `InferenceSession`.
    """
    source, target = _path("data", data), _path("output", output)
    batch_size = positive_integer("batch_size", batch_size)
    if not (ray is None or (isinstance(ray, str) and ray)):
        raise InputError(f"ray must be an address or 'local', not {ray!r}")
    if workers is not None:
        workers = positive_integer("workers", workers)
        if not ray:
            raise InputError("workers are Ray's: without Ray one session uses all the threads")
    predictor = Predictor(model, **options)
    shards = find_shards(source, predictor.fed_columns)
    check_apart(target, source, [shard.path for shard in shards])
    engine = predictor.session.engine
    total, finished = sum(shard.rows for shard in shards), 0

    def on_rows(rows: int) -> None:
        nonlocal finished
        finished += rows
        if progress:
            progress(finished / total)

    def is_output(column: str) -> bool:
        """Whether it is an output's name, perhaps after this job's prefix or one such as "model_"."""
        prefix = rf"({re.escape(options.get('prefix', ''))}|.*[\W_])?"
        names = (*engine.output_names, *predictor.outputs)
        return any(re.fullmatch(prefix + re.escape(name), column) for name in names)

    with staged(target, overwrite, is_output) as folder:
        refuse_known_nulls(shards, predictor.fed_columns, batch_size)
        if ray:
            from .cluster import write_on_ray

            next(scored(predictor, shards, 1))  # A wrong column shows here, before any worker starts.
            cpus = engine.settings.threads or 1  # By default a session would take every core of its node.
            arguments = {name: options[name] for name in _PREDICTOR_ARGUMENTS if name in options}
            job = pickle.dumps((Shipped(engine, threads=cpus), arguments, shards[0].columns))
            write_on_ray(ray, job, shards, folder, on_rows, batch_size=batch_size, cpus=cpus, workers=workers)
        else:
            write_parts(scored(predictor, shards, batch_size), folder, on_rows)
        _check_parts(folder, source, total)
    return total
