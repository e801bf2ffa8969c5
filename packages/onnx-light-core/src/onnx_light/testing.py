"""For the tests of a kernel package."""

from __future__ import annotations

from collections.abc import Iterable

from ._tools.check import Case, Report, check, require_checked

__all__ = ["Case", "Report", "check_library"]

_SHOWN_MISMATCHES = 5  # Each kernel lists this many.


def check_library(
    library: object,
    *,
    operators: Iterable[str] | None = None,
    cases: Iterable[Case] = (),
    rtol: float | None = None,
    atol: float | None = None,
) -> list[Report]:
    """Does what `onnx-light check` does, without the timing.

    Args:
        library: The name of an installed plugin, or a plugin module or object.
        operators: Only the kernels for these, such as `["Gemm"]`.
        cases: More cases, beside ONNX's and the generated ones.
        rtol: It replaces the relative tolerance of the float types.
        atol: It replaces their absolute tolerance.

    Raises:
        AssertionError: A kernel gave a wrong result, or no kernel could be checked.
    """
    __tracebackhide__ = True
    reports = check(library, operators, cases, rtol, atol)
    lines = []
    for report in reports:
        if report.mismatches:
            lines.append(f"{report.name} has {len(report.mismatches)} mismatch(es):")
            lines += [f"  {mismatch}" for mismatch in report.mismatches[:_SHOWN_MISMATCHES]]
    if problem := "\n".join(lines) or require_checked(reports):
        raise AssertionError(problem)
    return reports
