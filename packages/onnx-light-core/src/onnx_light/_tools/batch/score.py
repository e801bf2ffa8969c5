"""From Parquet files to Parquet files."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ..._base.errors import InputError, OnnxLightError
from ..._session.session import Shipped
from ..._session.settings import positive_integer
from ..common import Model, Progress
from .files import check_output, find_shards, staged
from .local import scored, write_locally
from .predictor import Predictor


def _path(name: str, given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike) or "://" in str(given):
        raise InputError(f"{name} must be a path on a local or mounted file system, not {given!r}")
    return Path(given)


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
    if workers is not None and not (positive_integer("workers", workers) and ray):
        raise InputError("workers are Ray's: without Ray one session uses all the threads")
    check_output(target, source, overwrite)
    shards = find_shards(source)
    predictor = Predictor(model, **options)
    total, finished = sum(shard.rows for shard in shards), 0

    def done(rows: int) -> None:
        nonlocal finished
        finished += rows
        if progress:
            progress(finished / total)

    with staged(target, source, overwrite) as folder:
        if ray:
            from .cluster import write_on_ray

            next(scored(predictor, shards, 1))  # a wrong column shows before any worker starts
            # Left to its default, the session's copy would take every core of its node.
            engine = predictor._session.engine
            cpus = engine.settings.threads or 1
            predictor._session = Shipped(engine, threads=cpus)  # type: ignore[assignment]
            pickled = pickle.dumps(predictor)
            write_on_ray(
                ray, pickled, shards, folder, done, batch_size=batch_size, cpus=cpus, workers=workers
            )
        else:
            write_locally(scored(predictor, shards, batch_size), folder, done)
        written = sum(pq.read_metadata(path).num_rows for path in folder.glob("*.parquet"))
        if written != total:
            raise OnnxLightError(f"{written} rows were scored, and {source} had {total}: did it change?")
    return total
