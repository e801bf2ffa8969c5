"""Simulates how a model would scale to more cores than this machine has.

A plan that is built for N threads runs here on one thread, which times each of its tasks. The pool's way of
sharing tasks is then played through on paper, and the slowest thread of each job gives the critical path.
Efficiency is the time of a one-thread plan over N times that path.

This is a simulation. It shows work that is not split, is split too coarsely, or is repeated by each thread.
It knows nothing of memory bandwidth, of data moving between caches, or of clock rates that fall under load.
"""

from __future__ import annotations

import argparse
import heapq
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import onnx_light
from onnx_light import _native

# Handing out a job and collecting it take about six moves of a cache line between cores.
JOB_SECONDS = 2e-6
# A worker helps with this many shares after its own, and the caller with all, as in the runtime's team.cpp.
MOST_SHARES_TO_HELP = 4


def job_seconds(tasks: Sequence[float], threads: int) -> float:
    """Returns when the last thread finishes, if each starts on its own share and then helps with the next."""
    threads = min(threads, len(tasks))
    starts = [len(tasks) * share // threads for share in range(threads + 1)]
    left = [list(reversed(tasks[starts[share] : starts[share + 1]])) for share in range(threads)]
    free_at, end = [(0.0, thread) for thread in range(threads)], 0.0
    while free_at:
        now, thread = heapq.heappop(free_at)
        reach = threads if thread == 0 else min(threads, 1 + MOST_SHARES_TO_HELP)
        shares = (left[(thread + step) % threads] for step in range(reach))
        if share := next(filter(None, shares), None):
            heapq.heappush(free_at, (now + share.pop(), thread))
        end = max(end, now)
    return end + JOB_SECONDS


class Recording:
    """The tasks of a plan for some number of threads. Noise only adds time, so each keeps its least."""

    def __init__(self, model: Path, feeds: Mapping[str, Any], threads: int) -> None:
        self.session = onnx_light.InferenceSession(model, threads=threads)
        self.feeds, self.threads = feeds, threads
        self.tasks: list[np.ndarray[Any, Any]] = []
        self.serial_seconds = float("inf")

    def add_run(self) -> None:
        spent = []

        def run() -> None:
            start = time.perf_counter()
            self.session.run(None, self.feeds)
            spent.append(time.perf_counter() - start)

        jobs = [np.array(job) for job in _native.time_tasks(run)]
        self.serial_seconds = min(self.serial_seconds, spent[0] - sum(job.sum() for job in jobs))
        self.tasks = [np.minimum(*pair) for pair in zip(self.tasks or jobs, jobs, strict=True)]

    def work_seconds(self) -> float:
        return self.serial_seconds + float(sum(job.sum() for job in self.tasks))

    def critical_path(self) -> float:
        return self.serial_seconds + sum(job_seconds(job.tolist(), self.threads) for job in self.tasks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="+", help="each a CASE.npz beside its model.onnx")
    parser.add_argument("--threads", type=int, nargs="+", default=[4, 16, 64])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--least", type=float, default=0, help="exit with 1 below this efficiency, such as 0.7"
    )
    args = parser.parse_args()

    lowest = 1.0
    print("Simulated, not measured:")
    for case in args.cases:
        feeds = dict(np.load(case))
        alone, *others = (Recording(case.with_name("model.onnx"), feeds, n) for n in [1, *args.threads])
        for _ in range(args.rounds):
            for recording in (alone, *others):
                recording.add_run()
        for recording in others:
            path = recording.critical_path()
            efficiency = alone.work_seconds() / (recording.threads * path)
            lowest = min(lowest, efficiency)
            print(
                f"{case.parent.name + '/' + case.stem:22} {recording.threads:3} threads {path * 1e3:7.2f} ms"
                f"  efficiency {efficiency:4.0%}  not split {recording.serial_seconds / path:4.0%}"
                f"  extra work {recording.work_seconds() / alone.work_seconds() - 1:+4.0%}"
            )
    return int(lowest < args.least)


if __name__ == "__main__":
    sys.exit(main())
