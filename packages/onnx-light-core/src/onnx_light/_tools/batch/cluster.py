"""Scoring on Ray Data.

The dataset's items are the shards. A worker reads one, scores it and writes it to a folder of its own,
so rows never pass through the object store. Of a shard that was begun twice, only one attempt is kept.
"""

from __future__ import annotations

import logging
import math
import os
import pickle
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._base.errors import InputError, OnnxLightError, describe
from .files import Shard
from .local import scored, write_locally

_SHARDS_A_WORKER = 8  # so that none idles for long at the end
_MOST_ROWS = 1 << 20  # of a shard, which is the most work that a lost worker takes with it
_MOST_ATTEMPTS = 5  # Ray would try for ever a shard that kills every worker


class _Worker:
    def __init__(self, predictor: bytes, folder: Path, batch_size: int) -> None:
        self._pickled, self._folder, self._batch_size = predictor, folder, batch_size
        self._predictor: Any = None

    def _score(self, number: int, shard: Shard) -> str:
        if not self._folder.is_dir():
            raise InputError(f"a worker cannot see {self._folder.parent}: all nodes must share that folder")
        attempts = self._folder / str(number)
        attempts.mkdir(exist_ok=True)
        if len(list(attempts.iterdir())) >= _MOST_ATTEMPTS:
            rows = f"{shard.path}, rows {shard.first_row} to {shard.first_row + shard.rows - 1}"
            raise OnnxLightError(
                f"{_MOST_ATTEMPTS} workers died on {rows}; if memory ran out, use smaller batches"
            )
        attempt = attempts / secrets.token_hex(8)
        attempt.mkdir()
        if self._predictor is None:
            self._predictor, self._pickled = pickle.loads(self._pickled), b""
        write_locally(scored(self._predictor, [shard], self._batch_size), attempt, lambda _: None)
        return attempt.name

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, list[Any]]:
        ((number, shard),) = map(pickle.loads, batch["item"].to_pylist())
        try:
            attempt, problem = self._score(number, shard), ""
        except (OnnxLightError, OSError) as error:  # as data: Ray would bury it in tracebacks
            attempt, problem = "", describe(error)
        return {"number": [number], "attempt": [attempt], "problem": [problem]}


def _import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        import ray.data
    except ImportError:
        raise OnnxLightError("scoring on Ray needs the extra `ray`: pip install 'ray[data]'") from None
    return ray


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A connection that the program has made already is used, and left open."""
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system: loopback only
    ray = _import_ray()
    if ray.is_initialized():
        yield ray
        return
    try:
        settings = {"include_dashboard": False} if address == "local" else {}
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
    except Exception as error:
        raise OnnxLightError(f"cannot connect to Ray at {address!r}: {describe(error)}") from error
    try:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield ray
    finally:
        ray.shutdown()


def _room(ray: Any, cpus: int) -> int:
    """How many workers of this size the nodes hold."""
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    if 0 < max(sizes) < cpus:
        raise InputError(
            f"each worker needs {cpus} CPUs, and the largest node of the cluster has {max(sizes)}"
        )
    return max(1, sum(size // cpus for size in sizes))


def write_on_ray(
    address: str,
    predictor: bytes,
    shards: Sequence[Shard],
    folder: Path,
    done: Callable[[int], object],
    *,
    batch_size: int,
    cpus: int,
    workers: int | None,
) -> None:
    attempts: dict[int, Path] = {}
    with _connected(address) as ray:
        room = _room(ray, cpus)
        rows = math.ceil(sum(shard.rows for shard in shards) / (workers or room) / _SHARDS_A_WORKER)
        rows = math.ceil(min(rows, _MOST_ROWS) / batch_size) * batch_size
        shards = [part for shard in shards for part in shard.split(rows)]
        most = min(workers or room, len(shards))
        items = [pickle.dumps(entry) for entry in enumerate(shards)]
        dataset = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            _Worker,
            fn_constructor_args=(predictor, folder, batch_size),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most, initial_size=min(most, room)),
            num_cpus=cpus,
        )
        try:
            for row in dataset.iter_rows():
                if row["problem"]:
                    raise OnnxLightError(row["problem"])
                if row["number"] not in attempts:
                    attempts[row["number"]] = folder / str(row["number"]) / row["attempt"]
                    done(shards[row["number"]].rows)
        except ray.exceptions.RayError as error:
            raise OnnxLightError(f"the job failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    # Only the attempt that Ray reports counts. What killed workers left behind goes with the folder.
    for number, attempt in attempts.items():
        for path in attempt.iterdir():
            path.rename(folder / f"{number:09}-{path.name}")
