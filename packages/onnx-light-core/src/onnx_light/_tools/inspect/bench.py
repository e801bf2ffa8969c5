"""Latency, load time and memory, beside those of another runtime."""

from __future__ import annotations

import functools
import json
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.errors import InputError, OnnxLightError, OnnxLightWarning, describe
from ..._load.external_files import external_files
from ..._session.session import InferenceSession
from ..._session.shipped import Shipped
from ..._show.blocks import Block, Shown, Table, number
from ..._show.words import count, duration
from .. import timer
from ..common import Model, Progress, feeds_of, non_negative, session_of
from ..comparer import largest_error
from ..inputs import GeneratedInput, about_generated, blaming
from .peers import Runner, check_peer, library_options, open_peer, plain_feeds

OURS = "onnx-light"
_ROUNDS = 5


@dataclass(frozen=True)
class Measurement:
    """Times are in seconds."""

    runtime: str
    runs: int
    minimum: float
    p50: float
    p90: float
    p99: float
    runs_per_second: float
    load_seconds: float | None
    """The time in a new process from importing the runtime to a ready session."""
    peak_bytes: int | None
    """The most resident memory of that process, up to the end of two runs."""


@dataclass(frozen=True, repr=False)
class Benchmark(Shown):
    """The latency, load time and memory of a model."""

    threads: int
    measurements: tuple[Measurement, ...]
    """Ours, then the other runtime's."""
    speedup: float | None
    """The other runtime's median over ours."""
    error: float | None
    """The largest difference between the two runtimes' outputs, as `compare` measures it."""
    generated: tuple[GeneratedInput, ...] = ()
    """The inputs that were not given."""

    def blocks(self) -> Iterator[Block]:
        if self.generated:
            yield about_generated(self.generated)
        labels = ["Fastest", "p50", "p90", "p99", "Runs a second", "Runs", "Import and load", "Peak memory"]
        yield Table(
            f"On {count(self.threads, 'thread')}",
            ["", *(number(measured.runtime) for measured in self.measurements)],
            zip(labels, *map(_column, self.measurements), strict=True),
        )
        if self.speedup is not None:
            yield (
                f"onnx-light runs at {self.speedup:.2f}x the speed of {self.measurements[1].runtime}. "
                f"The outputs differ by at most {self.error:.1e} of the size of a row."
            )


def _column(measured: Measurement) -> list[object]:
    return [
        *map(duration, (measured.minimum, measured.p50, measured.p90, measured.p99)),
        f"{measured.runs_per_second:,.1f}",
        measured.runs,
        measured.load_seconds and duration(measured.load_seconds),
        measured.peak_bytes and f"{measured.peak_bytes / 2**20:,.0f} MiB",
    ]


def _model_for_peer(session: InferenceSession) -> str | bytes:
    source = session.engine.builder.source
    if source.external_folder:
        raise InputError("another runtime needs the external data beside the model: open it from there")
    with source.reading():
        proto, weights = source.parse()
    if not weights and not external_files(proto):  # It may be in a text form that others do not read.
        return proto.SerializeToString()
    return source.contents() if source.path is None else str(source.path)


def _footprint(session: InferenceSession, job: dict[str, Any]) -> tuple[float | None, int | None]:
    try:
        if job["runtime"] == OURS:
            shipped = pickle.dumps(Shipped(session.engine, nearby=True))
            job = {"runtime": OURS, "feeds": job["feeds"], "session": shipped}
        done = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("footprint.py"))],
            input=pickle.dumps(job),
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            raise OnnxLightError(lines[-1] if lines else f"exit status {done.returncode}")
        seconds, peak = json.loads(done.stdout.splitlines()[-1])
        return seconds, peak
    except (OnnxLightError, OSError, ValueError) as error:
        message = f"no load time or memory for {job['runtime']}, which a new process did not run: {error}"
        warnings.warn(message, OnnxLightWarning, stacklevel=3)
        return None, None


def bench(
    model: Model,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    against: str | None = None,
    seconds: float = 2.0,
    progress: Progress | None = None,
    **options: Any,
) -> Benchmark:
    """Runs the model for about `seconds`, and at least five times, on each runtime.

    `against` is "onnxruntime", "reference" or the name of a library. It gets the same number of threads.
    """
    seconds = non_negative("seconds", seconds)
    if against is not None:
        check_peer(against)
    session = session_of(model, options)
    feeds, generated = feeds_of(session, feeds, dims)
    feeds = plain_feeds(session, feeds)
    threads = session.engine.threads
    runners: list[Runner] = [functools.partial(session.run, None)]
    jobs: list[dict[str, Any]] = [{"runtime": OURS, "feeds": feeds}]
    with blaming(generated):
        outputs, error = session.run(None, feeds), None
    if against is not None:
        given = _model_for_peer(session)
        try:
            runners.append(open_peer(against, given, threads, optimize=True))
            error = largest_error(outputs, runners[1](feeds))
        except Exception as problem:
            with blaming(generated):
                raise OnnxLightError(f"{against} cannot run the model: {describe(problem)}") from problem
        settings = {"model": given, "threads": threads, "options": library_options(against)}
        jobs.append({"runtime": against, "feeds": feeds, **settings})
    turns = timer.take_turns(
        [functools.partial(run, feeds) for run in runners],
        rounds=_ROUNDS,
        seconds=seconds / _ROUNDS,
        fewest=1,
        pause=0 if against is None else min(timer.SPIN_SECONDS, seconds),
        progress=progress,
    )
    measurements = []
    for job, rounds in zip(jobs, turns, strict=True):
        times = np.concatenate(rounds)
        least, p50, p90, p99 = map(float, np.percentile(times, [0, 50, 90, 99]))
        rate = len(times) / float(times.sum())
        load, peak = _footprint(session, job)
        measurements.append(Measurement(job["runtime"], len(times), least, p50, p90, p99, rate, load, peak))
    speedup = None if against is None else measurements[1].p50 / measurements[0].p50
    return Benchmark(threads, tuple(measurements), speedup, error, generated)
