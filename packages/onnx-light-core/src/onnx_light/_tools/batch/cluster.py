"""Scoring on Ray Data.

The dataset's items are the shards. A worker reads one, scores it and writes it to a folder of its own,
so rows never pass through the object store. Of a shard that was begun twice, only one attempt is kept.
"""

from __future__ import annotations

import math
import pickle
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base.errors import InputError, OnnxLightError, describe
from .local import scored, write_parts
from .predictor import Predictor
from .ray_connection import connected, restore_home
from .shards import Shard

_SHARDS_PER_WORKER = 8  # With several each, no worker idles for long at the end.
_MOST_ROWS_PER_SHARD = 1 << 20  # This bounds the work that is lost with a worker.
_MOST_ATTEMPTS = 5  # Ray would try for ever a shard that kills every worker.


class Worker:
    """`job` is a pickle of a session, its predictor's keyword arguments, and the dataset's Arrow schema."""

    def __init__(self, job: bytes, folder: Path, batch_size: int) -> None:
        restore_home()
        self._job = job
        self._folder = folder
        self._batch_size = batch_size
        self._predictor: Predictor | None = None

    def _score(self, number: int, shard: Shard) -> str:
        """Returns the name of the folder that this attempt wrote."""
        if not self._folder.is_dir():
            raise InputError(f"a worker cannot see {self._folder}: all nodes must share the output folder")
        attempts = self._folder / str(number)
        attempts.mkdir(exist_ok=True)
        if len(list(attempts.iterdir())) >= _MOST_ATTEMPTS:
            raise OnnxLightError(
                f"{_MOST_ATTEMPTS} workers died on {shard.place(shard.first_row, shard.rows)}; "
                "if memory ran out, use smaller batches"
            )
        attempt = attempts / secrets.token_hex(8)
        attempt.mkdir()
        if self._predictor is None:  # It loads here, so that a death while loading counts as an attempt.
            session, arguments, self._columns = pickle.loads(self._job)
            self._predictor, self._job = Predictor(session, **arguments), b""
        tables = scored(self._predictor, [replace(shard, columns=self._columns)], self._batch_size)
        write_parts(tables, attempt, lambda _: None)
        return attempt.name

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, list[Any]]:
        [item] = batch["item"].to_pylist()
        number, shard = pickle.loads(item)
        try:
            attempt, problem = self._score(number, shard), ""
        except (OnnxLightError, OSError) as error:  # Ray would bury an exception in tracebacks.
            attempt, problem = "", describe(error)
        return {"number": [number], "attempt": [attempt], "problem": [problem]}


def _workers_that_fit(ray: Any, cpus: int) -> int:
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    if 0 < max(sizes) < cpus:
        raise InputError(
            f"each worker needs {cpus} CPUs, and the largest node of the cluster has {max(sizes)}"
        )
    return max(1, sum(size // cpus for size in sizes))


def _split_among(shards: Sequence[Shard], workers: int, batch_size: int) -> list[Shard]:
    rows = math.ceil(sum(shard.rows for shard in shards) / workers / _SHARDS_PER_WORKER)
    batches = math.ceil(min(rows, _MOST_ROWS_PER_SHARD) / batch_size)
    return [part for shard in shards for part in shard.split(batches * batch_size)]


def write_on_ray(
    address: str,
    job: bytes,
    shards: Sequence[Shard],
    folder: Path,
    on_rows: Callable[[int], object],
    *,
    batch_size: int,
    cpus: int,
    workers: int | None,
) -> None:
    attempts: dict[int, Path] = {}
    with connected(address) as ray:
        fitting = _workers_that_fit(ray, cpus)
        shards = _split_among(shards, workers or fitting, batch_size)
        most = min(workers or fitting, len(shards))
        # The columns travel once, in the job: there may be thousands of both them and the shards.
        items = [pickle.dumps((number, replace(shard, columns=None))) for number, shard in enumerate(shards)]
        dataset = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            Worker,
            fn_constructor_args=(job, folder, batch_size),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most, initial_size=min(most, fitting)),
            num_cpus=cpus,
        )
        try:
            for row in dataset.iter_rows():
                if row["problem"]:
                    raise OnnxLightError(row["problem"])
                if row["number"] not in attempts:
                    attempts[row["number"]] = folder / str(row["number"]) / row["attempt"]
                    on_rows(shards[row["number"]].rows)
        except ray.exceptions.RayError as error:
            raise OnnxLightError(f"the job failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    # Only the attempt that Ray reports counts. What killed workers left behind goes with the folder.
    for number, attempt in attempts.items():
        for path in list(attempt.iterdir()):
            path.rename(folder / f"{number:09}-{path.name}")
