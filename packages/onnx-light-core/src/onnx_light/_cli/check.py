"""onnx-light check"""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Iterator, Sequence

from .._base.errors import OnnxLightError
from .._show.blocks import Block, Column, Name, Table, number
from .._show.words import duration
from .._tools.check import Report, check, require_checked
from . import display
from .options import non_negative

_SHOWN_MISMATCHES = 3  # Without --verbose, each kernel lists this many.
_COLUMNS = [
    Column("Kernel"),
    Column("Implementation", is_optional=True),
    Column("Status"),
    *map(number, ["Passed", "Wrong"]),
    *(Column(heading, is_number=True, is_optional=True) for heading in ["Disputed", "Declined"]),
    *map(number, ["Time", "Speed"]),
    Column("Against"),
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--library", required=True, metavar="NAME", help="as `onnx-light plugins` lists it")
    parser.add_argument("--operator", action="append", metavar="OP", help="only this operator; repeatable")
    parser.add_argument("--rtol", type=non_negative, metavar="X", help="the relative tolerance of floats")
    parser.add_argument("--atol", type=non_negative, metavar="X", help="the absolute tolerance of floats")
    parser.add_argument("--verbose", action="store_true", help="list every mismatch and disputed case")
    display.add_json_argument(parser)


def _status(report: Report) -> str:
    if report.mismatches:
        return "MISMATCH"
    return "ok" if report.passed else "unchecked"


def _row(report: Report) -> list[object]:
    seconds, reference = report.seconds, report.reference_seconds
    return [
        Name(report.name, report.name.rpartition(":")[2]),
        report.implementation,
        _status(report),
        report.passed,
        len(report.mismatches),
        len(report.disputed),
        report.declined,
        seconds and duration(seconds),
        seconds and reference and f"{reference / seconds:.2f}x",
        report.displaced and Name(report.displaced, report.displaced.partition(":")[0]),
    ]


def _blocks(reports: Sequence[Report], verbose: bool) -> Iterator[Block]:
    yield Table("", _COLUMNS, map(_row, reports))
    for report in reports:
        lines = report.mismatches if verbose else report.mismatches[:_SHOWN_MISMATCHES]
        if hidden := len(report.mismatches) - len(lines):
            lines = [*lines, f"and {hidden} more; --verbose lists them"]
        lines = [*lines, *(f"(disputed) {line}" for line in report.disputed if verbose)]
        if lines:
            yield Table("", [report.name], ([line] for line in lines))
        if fired := [(name, times) for name, times in report.firings.items() if times]:
            yield Table("", ["Rewrite", number("Fired")], fired)
        if idle := [name for name, times in report.firings.items() if not times]:
            yield f"These rewrites never fired: {', '.join(idle)}."
    statuses = [_status(report) for report in reports]
    yield (
        f"{statuses.count('ok')} ok, {statuses.count('MISMATCH')} with mismatches, "
        f"{statuses.count('unchecked')} unchecked; {sum(report.passed for report in reports)} cases passed"
    )


def main(arguments: argparse.Namespace) -> int:
    reports = check(arguments.library, arguments.operator, (), arguments.rtol, arguments.atol, timed=True)
    if arguments.json:
        items = [dataclasses.asdict(report) | {"status": _status(report).lower()} for report in reports]
        display.print_sorted_json({"kernels": items})
    else:
        display.show(_blocks(reports, arguments.verbose))
    if problem := require_checked(reports):
        raise OnnxLightError(problem)
    return int(any(report.mismatches for report in reports))
