"""Prints results as tables and writes them as JSON."""

from __future__ import annotations

import argparse
import dataclasses
import json
import platform
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import chart
import runtimes
from race import Result
from runtimes import ORACLE


def line(label: str, cells: Iterable[str]) -> None:
    print(f"{label:34}" + "".join(f" {cell:>14}" for cell in cells), flush=True)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for entry in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if entry.startswith("model name"):
            return entry.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _references(args: argparse.Namespace) -> list[str]:
    """Returns what the subject's speed is stated against."""
    peers = args.runtimes[1:]
    if args.check_only:
        return []
    return peers if len(peers) < 2 else [peers[0], "fastest"]


def _speed(result: Result, reference: str) -> float | None:
    return min(result.speed.values(), default=None) if reference == "fastest" else result.speed.get(reference)


def heading(args: argparse.Namespace) -> None:
    notes = [_processor(), f"{args.threads} thread(s)", *(f"{p} {v}" for p, v in runtimes.versions().items())]
    if args.avx2:
        notes.append(f"held to AVX2 (but for {ORACLE}, which has no switch)")
    if args.precision != "float32":
        notes.append(f"{runtimes.OURS} in {args.precision}")
    print(", ".join(notes))
    line("", [*args.runtimes, *(f"vs {name}" for name in _references(args))])


def row(result: Result, entered: Iterable[str], args: argparse.Namespace) -> None:
    """`entered` are the runtimes to which the case applies."""
    cells = dict.fromkeys(args.runtimes, "-") | dict.fromkeys(entered, "right")
    cells |= {name: _duration(seconds) for name, seconds in result.seconds.items()}
    cells |= {name: fault.partition(":")[0] for name, fault in result.faults.items()}
    speeds = [_speed(result, reference) for reference in _references(args)]
    line(result.case, [*cells.values(), *("-" if speed is None else f"{speed:.2f}x" for speed in speeds)])
    if args.subject in result.faults:
        print(f"  {args.subject}: {result.faults[args.subject]}")


def summary(label: str, results: list[Result], args: argparse.Namespace) -> dict[str, float]:
    """Prints and returns the geometric means of the subject's speed."""
    means = {}
    for reference in dict.fromkeys([*args.runtimes[1:], *_references(args)]):
        speeds = {r.case: speed for r in results if (speed := _speed(r, reference)) is not None}
        if speeds:
            means[reference] = statistics.geometric_mean(speeds.values())
            slowest = min(speeds, key=speeds.__getitem__)
            print(
                f"{label} vs {reference}: geomean {means[reference]:.2f}x "
                f"over {len(speeds)} of {len(results)} cases, lowest {speeds[slowest]:.2f}x ({slowest})"
            )
    return means


def finish(results: list[Result], args: argparse.Namespace, **sections: Any) -> int:
    """Writes the files asked for. Returns the exit status: 1 if the subject failed any case."""
    document = {
        "version": chart.FORMAT_VERSION,
        "processor": _processor(),
        "packages": runtimes.versions(),
        **{key: getattr(args, key) for key in ("subject", "threads", "rounds", "avx2", "precision")},
        "cases": [dataclasses.asdict(result) for result in results],
        **sections,
    }
    if args.json:
        args.json.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
    if args.chart:
        args.chart.write_text(chart.draw([document]), encoding="utf-8")
    if failed := [result.case for result in results if args.subject in result.faults]:
        print(f"{args.subject} FAILED {len(failed)} of {len(results)} cases: {' '.join(failed)}")
    return int(bool(failed))
