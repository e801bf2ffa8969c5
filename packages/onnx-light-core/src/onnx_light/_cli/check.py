"""onnx-light check"""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence

from .._base.errors import OnnxLightError
from .._tools.check import Report, check, require_checked
from . import display
from .options import non_negative

_SHOWN_MISMATCHES = 3  # Without --verbose, each kernel lists this many.
_COLUMNS = (
    "kernel",
    "implementation",
    "status",
    "passed",
    "wrong",
    "disputed",
    "declined",
    "time",
    "speed",
    "against",
)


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
        report.name,
        report.implementation,
        _status(report),
        report.passed,
        len(report.mismatches),
        len(report.disputed),
        report.declined,
        seconds and f"{seconds * 1e6:.1f} us",
        seconds and reference and f"{reference / seconds:.2f}x",
        report.displaced,
    ]


def _print(reports: Sequence[Report], verbose: bool) -> None:
    display.plain_table([_COLUMNS, *map(_row, reports)])
    for report in reports:
        lines = report.mismatches if verbose else report.mismatches[:_SHOWN_MISMATCHES]
        if hidden := len(report.mismatches) - len(lines):
            lines = [*lines, f"and {hidden} more; --verbose lists them"]
        lines = [*lines, *(f"(disputed) {line}" for line in report.disputed if verbose)]
        if lines:
            print(f"\n{report.name}", *lines, sep="\n  ")
        if report.firings:
            print()
            display.plain_table(
                [("rewrite", "fired"), *((n, c or "never") for n, c in report.firings.items())]
            )
    statuses = [_status(report) for report in reports]
    print(
        f"\n{statuses.count('ok')} ok, {statuses.count('MISMATCH')} with mismatches, "
        f"{statuses.count('unchecked')} unchecked; {sum(report.passed for report in reports)} cases passed"
    )


def main(arguments: argparse.Namespace) -> int:
    reports = check(arguments.library, arguments.operator, (), arguments.rtol, arguments.atol, timed=True)
    if arguments.json:
        items = [dataclasses.asdict(report) | {"status": _status(report).lower()} for report in reports]
        display.print_sorted_json({"kernels": items})
    else:
        _print(reports, arguments.verbose)
    if problem := require_checked(reports):
        raise OnnxLightError(problem)
    return int(any(report.mismatches for report in reports))
