"""The method that both benchmarks share: check the outputs, then time the runtimes in turn."""

from __future__ import annotations

import argparse
import functools
import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import runtimes
from runtimes import ORACLE, OURS, Runner

from onnx_light._tools import timer
from onnx_light._tools.comparer import ByDirection, ByRow, Tolerance, difference

MODEL_TOLERANCE = ByRow(1e-3)
OPERATOR_TOLERANCE = ByRow(1e-4)
BFLOAT16_TOLERANCE = ByDirection(0.999)
QUANTIZED_TOLERANCE = ByDirection(0.98)  # One flipped rounding moves everything after it.


@dataclass
class Result:
    """One case. Dictionaries are keyed by runtime."""

    case: str
    seconds: dict[str, float] = field(default_factory=dict)
    speed: dict[str, float] = field(default_factory=dict)  # It is each peer's time over the subject's.
    faults: dict[str, str] = field(default_factory=dict)  # It says why a runtime was not timed.
    startup: dict[str, dict[str, float]] = field(default_factory=dict)
    work: dict[str, float] = field(default_factory=dict)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def parse_arguments(
    parser: argparse.ArgumentParser, peers: list[str], default_peers: list[str]
) -> argparse.Namespace:
    """Adds the shared options. In the result, `runtimes` lists the subject and then its peers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    add = parser.add_argument
    add(
        "--subject", default=OURS, choices=[OURS, *peers], help="the runtime that is compared with the others"
    )
    add(
        "--peers", nargs="+", default=default_peers, choices=peers, help=f"default: {' '.join(default_peers)}"
    )
    add("--threads", type=_positive, default=cores, help="for every runtime (default: %(default)s)")
    add("--rounds", type=_positive, default=9, help="fewer than the default of %(default)s are noisy")
    add("--seconds", type=float, default=0.2, help="length of one runtime's turn (default: %(default)s)")
    add("--check-only", action="store_true", help="compare the outputs and time nothing")
    add("--avx2", action="store_true", help="hold the runtimes to AVX2 where they allow it")
    add("--precision", default="float32", choices=["float32", "bfloat16"], help="for onnx-light only")
    add("--json", type=Path, metavar="FILE", help="also write the results to this file")
    add("--chart", type=Path, metavar="FILE", help="also draw the speeds as an SVG")
    args = parser.parse_args()
    args.runtimes = list(dict.fromkeys([args.subject, ORACLE, *args.peers]))
    for path in (args.json, args.chart):
        if path and not path.parent.is_dir():
            parser.error(f"no such folder: {path.parent}")
    if args.avx2:
        runtimes.hold_to_avx2()
    return args


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


class Race:
    """One model, open in every runtime that can load it. `models` has the file that each is given."""

    def __init__(self, models: Mapping[str, Path], tolerance: Tolerance, args: argparse.Namespace) -> None:
        self._tolerance, self._args = tolerance, args
        self._runners: dict[str, Runner] = {}
        self._faults: dict[str, str] = {}
        for name, model in models.items():
            try:
                self._runners[name] = runtimes.open_model(name, model, args.threads, args.precision)
            except Exception as error:
                if name == ORACLE:
                    raise
                self._faults[name] = f"cannot load: {describe(error)}"

    def _check(self, feeds: Mapping[str, Any]) -> dict[str, str]:
        faults = dict(self._faults)
        expected = self._runners[ORACLE](feeds)
        for name, run in self._runners.items():
            if name == ORACLE:
                continue
            tolerance = self._tolerance
            if name == OURS and self._args.precision == "bfloat16" and isinstance(tolerance, ByRow):
                tolerance = BFLOAT16_TOLERANCE
            try:
                # It runs twice, since the runs that are timed may take a path that the first only prepares.
                for _ in range(2):
                    if found := difference(run(feeds), expected, tolerance):
                        faults[name] = f"wrong: {found}"
            except Exception as error:
                faults[name] = f"cannot run: {describe(error)}"
        return faults

    def run(self, case: str, feeds: Mapping[str, Any]) -> Result:
        result = Result(case, faults=self._check(feeds))
        if self._args.check_only:
            return result
        names = [name for name in self._runners if name not in result.faults]
        turns = timer.take_turns(
            [functools.partial(self._runners[name], feeds) for name in names],
            rounds=self._args.rounds,
            seconds=self._args.seconds,
            fewest=2,
            pause=timer.SPIN_SECONDS,
        )
        times = {
            name: list(map(statistics.median, rounds)) for name, rounds in zip(names, turns, strict=True)
        }
        result.seconds = {name: statistics.median(times[name]) for name in names}
        if (ours := times.pop(self._args.subject, None)) is not None:
            # Ratios within a round cancel most of a shared machine's drift.
            for name, theirs in times.items():
                result.speed[name] = statistics.median(t / o for t, o in zip(theirs, ours, strict=True))
        return result
