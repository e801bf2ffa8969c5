"""Kernels and calibrations as data for JSON, and that data as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._base.dtypes import DType
from ..._choose.tuned_values import ActiveValues
from ..._choose.tuning_keys import Tunable
from ..._contract.kernel import Kernel, device_name
from ..._show.blocks import Block, Name, Table, number
from ..._show.words import duration
from .selection import Selection, identifier

Data = dict[str, Any]


def _implementation(kernel: Kernel) -> Data:
    return {
        "library": kernel.library,
        "implementation": kernel.implementation,
        "native": kernel.native,
        "since": kernel.since,
        "until": kernel.until,
        "dtypes": kernel.dtypes and [dtype.name for dtype in kernel.dtypes],
    }


def _tunable(tunable: Tunable, selection: Selection, active: ActiveValues) -> Data:
    cached = active.cached(tunable)
    return {
        **tunable.key._asdict(),
        "device_name": device_name(tunable.kernel.device),
        "calibratable": tunable.owner(selection.kernels).calibratable,
        "parameter_names": list(tunable.defaults),
        "defaults": tunable.defaults,
        "ranges": {p.name: [p.minimum, p.maximum] for p in tunable.parameters},
        "active_values": tunable.defaults | cached,
        "cached_values": cached or None,
        "active_source": "cache" if cached else "default",
    }


def kernel_item(name: str, selection: Selection, active: ActiveValues) -> Data:
    device = next(kernel.device for kernel in selection.kernels if identifier(kernel) == name)
    return {
        "identifier": name,
        "device": device,
        "device_name": device_name(device),
        "implementations": [_implementation(kernel) for kernel in selection.implementations(name)],
        "tunables": [_tunable(tunable, selection, active) for tunable in selection.tunables(name, active)],
    }


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _key_line(key: Data) -> str:
    return (
        f"library={key['library']} device={device_name(key['device'])} "
        f"dtype={DType(key['element_type']).name} implementation={key['implementation']} "
        f"abi={key['tuning_abi']}"
    )


def kernel_lines(item: Data) -> Iterator[str]:
    yield f"{item['identifier']} on {item['device_name']}"
    for rank, found in enumerate(item["implementations"], 1):
        opsets = f"{found['since']} to {found['until']}" if found["until"] else f"from {found['since']}"
        dtypes = ", ".join(found["dtypes"] or ["any dtype"])
        yield f"  {rank}. {found['library']} ({found['implementation']}): opsets {opsets}; {dtypes}"
    if not item["implementations"]:
        yield "  no implementation matches the selection"
    elif not item["tunables"]:
        yield "  no tunable parameters"
    for tunable in item["tunables"]:
        owner = tunable["kernel"]
        shared = "" if f"{item['identifier']}:".startswith(f"{owner}:") else f" (shared with {owner})"
        yield f"  {_key_line(tunable)}{shared}"
        for name, default in tunable["defaults"].items():
            source = " (cache)" if name in (tunable["cached_values"] or ()) else ""
            yield f"    {name}: default={default} active={tunable['active_values'][name]}{source}"


def _trial_rows(comparison: Data) -> Iterator[tuple[object, ...]]:
    name = Name(comparison["parameter_name"])
    if not comparison["values"]:
        yield name, None, None, None, "not timed"
    for row in comparison["values"]:
        marks = [mark for mark in ("baseline", "selected") if comparison[f"{mark}_value"] == row["value"]]
        yield (
            name,
            row["value"],
            duration(row["duration_seconds"]),
            f"{row['speedup']:.2f}x",
            ", ".join(marks),
        )
    for row in comparison["rejected"]:
        yield name, row["value"], None, None, f"rejected: {row['reason']}"


def calibration_blocks(calibration: Data) -> Iterator[Block]:
    yield Table(
        f"{_key_line(calibration)} ({calibration['elapsed_seconds'] * 1e3:.0f} ms)",
        ["Parameter", *map(number, ["Value", "Time", "Speedup"]), "Result"],
        (row for comparison in calibration["comparisons"] for row in _trial_rows(comparison)),
    )
    yield from (f"note: {note}" for note in calibration["notes"])
    yield "cache {status}: {path}".format(**calibration["cache_update"])
