"""Calibrates one tuning schema on the workloads that its kernel declares."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ... import _native
from ..._base.dtypes import Array
from ..._base.errors import OnnxLightError
from ..._choose.tuning_keys import Tunable, Values
from ..._contract.tuning import Workload
from .. import timer
from .progress import TuningProgress
from .workloads import Case, Run, input_bytes, label, registry_for

MARGIN = 1.03
"""Two plans with equal values can differ this much, by where their buffers lie."""
_MOST_ROUNDS = 40
_RUNS_PER_PLAN = 3  # Two check its values, and at least one is timed.


@dataclass(frozen=True)
class Budget:
    milliseconds: int
    mebibytes: int


@dataclass(frozen=True)
class Timing:
    value: int
    duration_seconds: float
    speedup: float


@dataclass(frozen=True)
class Rejection:
    value: int
    reason: str


@dataclass
class Comparison:
    parameter_name: str
    baseline_value: int
    selected_value: int
    values: list[Timing] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    rounds: int = 0


@dataclass
class Calibration:
    comparisons: list[Comparison] = field(default_factory=list)
    selected_values: Values = field(default_factory=dict)
    """The values to persist. It is empty if the kernel ran on no workload."""
    notes: list[str] = field(default_factory=list)
    """What was left out, and why."""
    elapsed_seconds: float = 0


def _slower_somewhere(baseline: Array, rival: Array) -> bool:
    """Whether the rival is clearly slower on any workload. The times are by round and workload."""
    workloads = zip(rival.T, baseline.T, strict=True)
    return any(timer.assured_speedup(theirs, ours) > MARGIN for theirs, ours in workloads)


def _challenger(times: Array) -> int:
    """Returns the index of the most promising rival of the first, or 0 if there is none."""
    totals = np.median(times, axis=1).sum(axis=1)
    fair = [index for index in range(len(times)) if not _slower_somewhere(times[0], times[index])]
    best = min(fair, key=lambda index: totals[index])
    return best if totals[0] > MARGIN * totals[best] else 0


class Calibrator:
    """It serves one call. The budget's time starts when it is made."""

    def __init__(self, tunable: Tunable, threads: int, budget: Budget, progress: TuningProgress) -> None:
        self._tunable, self._threads, self._budget, self._progress = tunable, threads, budget, progress
        self._registry = registry_for(tunable.kernel)
        self._start = timer.clock()
        self._deadline = self._start + budget.milliseconds / 1000
        self._cases: list[Case] = []
        self._runs: dict[tuple[tuple[str, int], ...], list[Run]] = {}
        self._result = Calibration()

    def calibrate(self, active: Values) -> Calibration:
        """Tries each parameter's candidates in turn. A value changes only for a gain above the noise.

        The best of a first race must win a second, as some candidate always looks good by luck.
        """
        parameters = self._tunable.parameters
        if not self._prepare(max(len(p.candidates) for p in parameters) + 2):
            self._result.selected_values = dict(active) if self._cases else {}
            return self._finish()
        values, undecided = self._starting_values(active), []
        for position, parameter in enumerate(parameters):
            name = parameter.name
            start = timer.clock()
            share = (self._deadline - start) / (len(parameters) - position)
            rivals = [values[name], parameter.default, *parameter.candidates]
            comparison, times = self._time_values(values, name, rivals, start + share / 2, insist=False)
            if not comparison.rounds:
                undecided.append(name)
            elif index := _challenger(times):
                challenger = values | {name: comparison.values[index].value}
                times = self._race(
                    [self._checked_runs(values), self._checked_runs(challenger)], start + share
                )
                if times.shape[1] < timer.FEWEST_ROUNDS:
                    undecided.append(name)
                elif timer.assured_speedup(*times.sum(axis=2)) > MARGIN and not _slower_somewhere(*times):
                    values, comparison.selected_value = challenger, challenger[name]
            self._runs = {known: runs for known, runs in self._runs.items() if dict(known) == values}
        self._result.selected_values = values
        if undecided:
            self._note(f"too little time to judge {', '.join(undecided)}; raise --maximum-duration-ms")
        return self._finish()

    def compare(self, active: Values, name: str, rivals: Sequence[int]) -> Calibration:
        """Selects the fastest of the active value and the rivals. Each is timed, whatever the budget."""
        if self._prepare(len(rivals) + 1, drop_large=True):
            values = self._starting_values(active)
            comparison, _ = self._time_values(
                values, name, [values[name], *rivals], self._deadline, insist=True
            )
            if comparison.values:
                comparison.selected_value = min(comparison.values, key=lambda t: t.duration_seconds).value
                changed = {n: value for n, value in values.items() if value != active[n]}
                self._result.selected_values = changed | {name: comparison.selected_value}
        return self._finish()

    def harms(self, active: Values, changed: Values) -> bool:
        """Whether the changed values are wrong on these workloads, or slower on all of them together."""
        if not self._prepare(2):
            return False
        try:
            runs = [self._checked_runs(values) for values in (active, changed)]
            totals = self._race(runs, self._deadline).sum(axis=2)
        except OnnxLightError:
            return True
        return timer.assured_speedup(totals[1], totals[0]) > MARGIN

    def _note(self, text: str) -> None:
        self._result.notes.append(text)
        self._progress.note(text)

    def _finish(self) -> Calibration:
        self._result.elapsed_seconds = timer.clock() - self._start
        return self._result

    def _workloads_in_memory(self, plans: int) -> tuple[list[Workload], int]:
        """Returns the workloads that fit, smallest first, and the bytes left for outputs and scratch."""
        dtype, tuning = self._tunable.dtype, self._tunable.kernel.tuning
        left, reserved, admitted = self._budget.mebibytes << 20, 0, []
        for workload in sorted(tuning.workloads if tuning else (), key=lambda w: sum(input_bytes(w, dtype))):
            sizes = input_bytes(workload, dtype)
            constant_bytes = sum(sizes[index] for index in workload.constants)
            held = sum(sizes) + (plans + 1) * constant_bytes  # Each plan packs the constants for itself.
            outputs = 2 * max(sizes, default=0)  # This is a guess. Native kernels are held to what is left.
            if held + reserved + outputs < left:
                admitted.append(workload)
                left, reserved = left - held, reserved + outputs
            else:
                self._note(f"the workload {label(workload)} is skipped: it exceeds --maximum-memory-mb")
        return admitted, left

    def _prepare(self, plans: int, *, drop_large: bool = False) -> bool:
        """Makes the cases. Short of time it gives up, or with `drop_large` does without the larger ones."""
        workloads, left = self._workloads_in_memory(plans)
        resources = _native.Resources(self._threads, min(left, 2**62))
        seconds_per_byte = 0.0
        for workload in workloads:
            size = sum(input_bytes(workload, self._tunable.dtype)) + 1
            one_pass = seconds_per_byte * size + sum(case.seconds for case in self._cases)
            needed = _RUNS_PER_PLAN * plans * one_pass if drop_large else one_pass
            if self._cases and timer.clock() + needed > self._deadline:
                self._note(f"no time is left for the workload {label(workload)}; raise --maximum-duration-ms")
                return drop_large
            try:
                self._cases.append(Case.make(self._tunable, workload, self._registry, resources))
                seconds_per_byte = self._cases[-1].seconds / size
            except (OnnxLightError, MemoryError) as error:
                self._note(f"the workload {label(workload)} is skipped: {error}")
        return bool(self._cases)

    def _checked_runs(self, values: Values) -> list[Run]:
        known = tuple(values.items())
        if known not in self._runs:
            self._runs[known] = [case.checked(values) for case in self._cases]
        return self._runs[known]

    def _starting_values(self, active: Values) -> Values:
        """Returns the active values, or the defaults if the active ones give wrong results."""
        try:
            if active != self._tunable.defaults and self._has_time_to_check():
                self._checked_runs(active)
        except OnnxLightError as error:
            self._note(f"the cached values give way to the defaults: {error}")
            return self._tunable.defaults
        return dict(active)

    def _has_time_to_check(self) -> bool:
        return timer.clock() + 2 * sum(case.seconds for case in self._cases) <= self._deadline

    def _sample(self, runs: Sequence[Run]) -> list[float]:
        return [case.sample(run) for case, run in zip(self._cases, runs, strict=True)]

    def _race(
        self,
        rivals: Sequence[Sequence[Run]],
        aim: float,
        fewest: int = timer.FEWEST_ROUNDS,
        *,
        insist: bool = False,
    ) -> Array:
        span = self._deadline - self._start
        return timer.race(
            [functools.partial(self._sample, runs) for runs in rivals],
            cost=sum(case.seconds * timer.repeats_for(case.seconds) for case in self._cases),
            aim=aim,
            deadline=self._deadline,
            most_rounds=_MOST_ROUNDS,
            fewest_rounds=fewest,
            insist=insist,
            after_round=lambda: self._progress.advance(min(1, (timer.clock() - self._start) / span)),
        )

    def _time_values(
        self, values: Values, name: str, rivals: Sequence[int], aim: float, *, insist: bool
    ) -> tuple[Comparison, Array]:
        """The first of the rivals is the baseline."""
        comparison, runs = Comparison(name, rivals[0], rivals[0]), {}
        self._result.comparisons.append(comparison)
        for value in dict.fromkeys(rivals):
            if not insist and not self._has_time_to_check():
                return comparison, np.empty(0)
            try:
                runs[value] = self._checked_runs(values | {name: value})
            except OnnxLightError as error:
                if not runs:
                    raise OnnxLightError(
                        f"cannot tune {self._tunable}: with {name}={value}, {error}"
                    ) from error
                comparison.rejected.append(Rejection(value, str(error)))
                self._progress.note(f"{name}={value} is rejected: {error}")
        # Without this run, the baseline alone would meet cold caches and sleeping workers.
        if self._has_time_to_check():
            self._sample(runs[rivals[0]])
        times = self._race(list(runs.values()), aim, 1, insist=insist)
        comparison.rounds = times.shape[1]
        if comparison.rounds:
            durations = np.median(times, axis=1).sum(axis=1).tolist()
            for value, seconds in zip(runs, durations, strict=True):
                comparison.values.append(Timing(value, seconds, durations[0] / seconds))
                self._progress.note(f"{name}={value}: {seconds * 1e3:.4f} ms, rounds: {comparison.rounds}")
        return comparison, times
