"""Takes each kernel of a library through its cases."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._base.dtypes import DType
from ..._base.errors import InputError, NoKernel, OnnxLightError, describe, suggest
from ..._contract.kernel import Kernel
from ..._contract.libraries import BUILTIN
from ..._graph.definitions import definition
from ..._native import guard_outputs
from ..._plugins.discovery import plugins
from ..._plugins.library import Library
from ..._plugins.registry import find_library
from ..._session.session import InferenceSession
from .. import timer
from ..comparer import EXACT, difference
from .case import Case, operator_of, opset_of, size_of, with_weights
from .generated import FAMILIES, MICROSOFT_FAMILIES, custom_cases, family_cases, microsoft_cases, seeded
from .isolation import Announce, Crash, Task, run_tasks, save
from .networks import network_cases
from .onnx_cases import at_opset, onnx_cases, stretched
from .references import THREADS, References, Verdict, open_session

_STRETCHED_TESTS = 4  # About this many of each operator's node tests are also tried at larger sizes.
_TIMING_SECONDS = 0.02
_OVERRUN = "overrun: "  # plan.cpp starts its message so.
_ANY_OPSET = 2**31 - 1


@dataclass
class Report:
    """How one kernel did, or the whole library on models with its rewrites applied."""

    name: str
    implementation: str
    passed: int = 0
    declined: int = 0
    """The number of cases that it left to other kernels."""
    mismatches: list[str] = field(default_factory=list)
    disputed: list[str] = field(default_factory=list)
    """Cases on which the references disagree. They count neither for nor against it."""
    timed_case: str | None = None
    seconds: float | None = None
    reference_seconds: float | None = None
    """The time of the kernel that it displaces, on the same case."""
    displaced: str | None = None
    """The name of that kernel."""
    firings: dict[str, int] = field(default_factory=dict)
    """For whole models, how often each of the library's rewrites changed one."""


def _record(report: Report, case: Case, verdict: Verdict) -> None:
    kind, detail = verdict
    if kind == "passed":
        report.passed += 1
    elif kind == "disputed":
        report.disputed.append(f"{case.name}: {detail}")
    elif kind == "mismatch":
        report.mismatches.append(f"{case.name}: {detail}")


def _seconds(session: InferenceSession, case: Case) -> float:
    return min(timer.durations(lambda: session.run(None, case.feeds), fewest=3, seconds=_TIMING_SECONDS))


@contextlib.contextmanager
def _guard_bytes() -> Iterator[None]:
    guard_outputs(True)
    try:
        yield
    finally:
        guard_outputs(False)


def _crashed(report: Report, crash: Crash) -> Report:
    """What had passed before the crash is lost with the child."""
    through = f" (through {crash.kernels})" if crash.kernels not in ("", report.name) else ""
    where = f" To run the case: {save(crash.case)}" if crash.case else ""
    name = crash.case.name if crash.case else "before its first case"
    report.mismatches.append(f"{name}: it crashed with {crash.cause}{through}.{where}")
    return report


def _standard_cases(kernel: Kernel) -> Iterator[Case]:
    key = kernel.domain, kernel.op_type
    tests = []
    for case in onnx_cases(kernel.op_type):
        if operator_of(case) == key:
            # ONNX tests only an operator's newest version.
            too_new = kernel.until and opset_of(case, kernel.domain) > kernel.until
            tests.append(at_opset(case, kernel) if too_new else case)
    for case in tests:
        yield from with_weights(case)
    if kernel.op_type not in FAMILIES:
        for case in tests[:: max(1, len(tests) // _STRETCHED_TESTS)]:
            yield from stretched(case, seeded(case.name))
    yield from family_cases(kernel)


class _Checker:
    def __init__(self, library: Library, cases: Sequence[Case], references: References, timed: bool) -> None:
        self._library = library
        self._builtin = find_library(BUILTIN)
        self._cases = cases
        self._references = references
        self._timed = timed

    def _verdict(self, case: Case, session: InferenceSession, is_numpy: bool) -> Verdict:
        """The kernel runs before the reference, or memory that it leaves unwritten might hold the answer."""
        feeds = copy.deepcopy(dict(case.feeds))
        try:
            with _guard_bytes():
                actual = session.run(None, feeds)
            if changed := difference(list(feeds.values()), list(case.feeds.values()), EXACT, "input"):
                return "mismatch", f"it writes to its inputs; {changed}"
            again = session.run(None, feeds)
        except OnnxLightError as error:
            if _OVERRUN in str(error):  # It is a fault even on a case that is not valid.
                return "mismatch", f"{error}. To run the case: {save(case)}"
            return self._failure(case, error, is_numpy)
        verdict = self._references.judge(case, actual, is_numpy=is_numpy)
        # Random numbers move on from run to run, even with a seed.
        repeatable = not self._references.is_random(case)
        if verdict[0] == "passed" and repeatable and difference(again, actual, EXACT):
            kind, detail = self._references.judge(case, again, is_numpy=is_numpy)
            return kind, detail and f"in a second run, {detail}"
        return verdict

    def _failure(self, case: Case, error: Exception, is_numpy: bool) -> Verdict:
        valid = not case.guessed and (
            is_numpy or case.expected is not None or self._references.by_numpy(case) is not None
        )
        return ("mismatch", describe(error)) if valid else ("skipped", "")

    def kernel(self, kernel: Kernel, announce: Announce) -> Report:
        report, key = Report(kernel.name, kernel.implementation), (kernel.domain, kernel.op_type)
        is_numpy = kernel in self._references.numpy.kernels
        alone = Library(kernel.library, kernels=(kernel,), schemas=self._library.schemas)
        others = Library(
            BUILTIN, kernels=tuple(k for k in self._builtin.kernels if k.op_type != kernel.op_type)
        )
        if definition(*key, kernel.until or _ANY_OPSET):
            cases = _standard_cases(kernel)
        else:
            cases = custom_cases(
                kernel, lambda case: not is_numpy and self._references.by_numpy(case) is not None
            )
        largest: tuple[Case, InferenceSession] | None = None
        for case in itertools.chain(cases, (case for case in self._cases if operator_of(case) == key)):
            if not kernel.covers(opset_of(case, kernel.domain)):
                report.declined += 1
                continue
            has_body = any(attribute.HasField("g") for attribute in case.model.graph.node[0].attribute)
            announce(case, kernel.name)
            try:
                session = open_session(case, alone, *([others] if has_body else []), device=kernel.device)
            except NoKernel:
                report.declined += 1
                continue
            except OnnxLightError as error:
                _record(report, case, self._failure(case, error, is_numpy))
                continue
            if not any(choice.kernel is kernel for choice in session.engine.plan.choices):
                report.declined += 1
                continue
            verdict = self._verdict(case, session, is_numpy)
            _record(report, case, verdict)
            if _OVERRUN in verdict[1]:  # A larger case might reach past the guard bytes.
                return report
            if verdict[0] == "passed" and (largest is None or size_of(case) > size_of(largest[0])):
                largest = case, session
        if self._timed and largest is not None:
            case, session = largest
            report.timed_case, report.seconds = case.name, _seconds(session, case)
            if not is_numpy and (rival := self._displaced(case)):
                report.reference_seconds = _seconds(rival, case)
                report.displaced = ", ".join(dict.fromkeys(step.kernel for step in rival.explain()))
        return report

    def _displaced(self, case: Case) -> InferenceSession | None:
        """Opens the case as it would run without the library, or else on the NumPy kernels."""
        if self._library.name != BUILTIN:
            others = [found.name for found in plugins().active() if found.name != self._library.name]
            with contextlib.suppress(OnnxLightError):
                options: dict[str, Any] = {"libraries": others, "optimize": False, "plan_cache": ""}
                session = InferenceSession(case.model, threads=THREADS, **options)
                session.run(None, case.feeds)
                return session
        return None if self._references.by_numpy(case) is None else self._references.session(case)

    def _whole_models(self, operators: Sequence[str] | None) -> Iterator[Case]:
        yield from self._cases
        if not self._library.rewrites:
            return
        for case in network_cases():
            if operators is None or any(node.op_type in operators for node in case.model.graph.node):
                yield case
        for op_type in [None] if operators is None else operators:
            for case in onnx_cases(op_type):
                # The core's rewrites have nothing to do on a single node.
                if self._library.name != BUILTIN or operator_of(case) is None:
                    yield with_weights(case)[-1]
        for op_type in FAMILIES if self._library.name != BUILTIN else ():
            if operators is None or op_type in operators:
                yield from family_cases(Kernel(None, op_type, since=13, dtypes=(DType.FLOAT,)))
        for op_type in MICROSOFT_FAMILIES if self._library.name != BUILTIN else ():
            if operators is None or op_type in operators:
                yield from microsoft_cases(op_type, DType.FLOAT)

    def models(self, operators: Sequence[str] | None, announce: Announce) -> tuple[Report, Counter[int]]:
        """Runs models as a session would. Only so are the kernels reached that a rewrite brings in.

        It also returns how many models each kernel has passed, by its position in the library.
        """
        library, passed = self._library, Counter[int]()
        positions = {kernel: position for position, kernel in enumerate(library.kernels)}
        report = Report(
            f"{library.name}:models", "-", firings={rewrite.name: 0 for rewrite in library.rewrites}
        )
        is_global = any(library is found for found in plugins().active())
        options: dict[str, Any] = {
            "libraries": [library.name, BUILTIN],
            "plugins": [] if is_global else [library],
        }
        for case in self._whole_models(operators):
            verdict, session = self._optimized(case, announce, **options)
            used = dict.fromkeys(choice.kernel for choice in session.engine.plan.choices) if session else {}
            for counted in session.engine.interface.rewrites if session else ():
                if counted["library"] == library.name and counted["name"] in report.firings:
                    report.firings[counted["name"]] += counted["fired"]
            suspect = verdict[0] == "mismatch" and library.name != BUILTIN and case not in self._cases
            if suspect and self._optimized(case, announce, libraries=[BUILTIN])[0][0] == "mismatch":
                continue  # It is just as wrong without this library.
            own = [kernel for kernel in used if kernel in positions]
            steps = f" (through {', '.join(kernel.name for kernel in own)})" if own else ""
            _record(report, case, (verdict[0], verdict[1] and verdict[1] + steps))
            if verdict[0] == "passed":
                passed.update(positions[kernel] for kernel in own)
        return report, passed

    def _optimized(
        self, case: Case, announce: Announce, **options: Any
    ) -> tuple[Verdict, InferenceSession | None]:
        announce(case, "")
        try:
            session = InferenceSession(case.model, threads=THREADS, plan_cache="", **options)
        except OnnxLightError as error:
            return self._failure(case, error, is_numpy=False), None
        announce(case, ", ".join(dict.fromkeys(step.kernel for step in session.explain())))
        return self._verdict(case, session, is_numpy=False), session


def check(
    library: object,
    operators: Iterable[str] | None = None,
    cases: Iterable[Case] = (),
    rtol: float | None = None,
    atol: float | None = None,
    timed: bool = False,
) -> list[Report]:
    """Returns a report for each kernel, and a last one for whole models. `library` is a name or a plugin."""
    found = find_library(library)
    kernels = list(found.kernels)
    if isinstance(operators, str):
        operators = [operators]
    wanted = None if operators is None else list(operators)
    if wanted is not None:
        known = {kernel.op_type for kernel in kernels}
        for op_type in wanted:
            if op_type not in known and not (found.rewrites and definition("", op_type, _ANY_OPSET)):
                raise InputError(f"{found.name} has no kernel for {op_type!r}.{suggest(op_type, known)}")
        kernels = [kernel for kernel in kernels if kernel.op_type in wanted]
    given = list(cases)
    if not all(isinstance(case, Case) for case in given):
        raise InputError("cases must be a list of onnx_light.testing.Case")
    given = [replace(case, name=case.name or f"case {index}") for index, case in enumerate(given)]
    checker = _Checker(found, given, References(found, find_library(BUILTIN), rtol, atol), timed)
    tasks: list[Task] = [functools.partial(checker.kernel, kernel) for kernel in kernels]
    own = {(kernel.domain, kernel.op_type) for kernel in found.kernels}
    if found.rewrites or any(operator_of(case) not in own for case in given):
        tasks.append(functools.partial(checker.models, wanted))
    outcomes = run_tasks(tasks, isolated=any(kernel.native for kernel in found.kernels))
    reports = {
        kernel: _crashed(Report(kernel.name, kernel.implementation), outcome)
        if isinstance(outcome, Crash)
        else outcome
        for kernel, outcome in zip(kernels, outcomes, strict=False)
    }
    if len(tasks) == len(kernels):
        return list(reports.values())
    if isinstance(outcomes[-1], Crash):
        return [*reports.values(), _crashed(Report(f"{found.name}:models", "-"), outcomes[-1])]
    whole, passed = outcomes[-1]
    for position, kernel in enumerate(found.kernels):
        if kernel in reports:
            reports[kernel].passed += passed[position]
    return [*reports.values(), whole]


def require_checked(reports: Sequence[Report]) -> str | None:
    """Returns why these reports prove nothing, or None."""
    if any(report.passed or report.mismatches for report in reports):
        return None
    return (
        "no kernel could be checked: an operator outside ONNX needs a Schema with `expand`, "
        "or cases with expected outputs for onnx_light.testing.check_library"
    )
