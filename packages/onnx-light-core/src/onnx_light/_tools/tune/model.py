"""Calibrates the kernels of one model by running that model.

Building a model is the costly part, so one trial changes a parameter of every tuning schema at once, and
each change is judged by the time of its own steps. A gain counts only if the whole model confirms it.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._base.dtypes import Array, DType
from ..._base.errors import KernelError, OnnxLightError
from ..._choose.tuned_values import ActiveValues
from ..._choose.tuning_keys import Key, Tunable, Values
from ..._contract.kernel import Kernel
from ..._plan.builder import Variant
from ..._plan.plan import Plan
from ..._session.session import InferenceSession
from .. import timer
from ..comparer import difference
from .calibrate import MARGIN, Budget, Calibrator
from .checking import Rounding, overwrite
from .progress import TuningProgress

_SMALLEST_SHARE = 0.01  # No gain could be confirmed in a kernel that takes less of a run.
_MODEL_MARGIN = 1.01
_CONFIRMATIONS = 2  # Each is on new sessions, since where the weights lie can itself be worth percents.
# Timing the baseline and the search end when these shares of the budget are spent.
_BASELINE_SHARE, _SEARCH_SHARE = 0.15, 0.6
_TRIAL_ROUNDS, _CONFIRMATION_ROUNDS = 15, 40
_TOLERANCE = Rounding(slack=32)  # Rounding adds up along a model.
# Trying a change on the kernel's own workloads gets this share of the time left, up to a second.
_WORKLOAD_SHARE, _WORKLOAD_MEBIBYTES = 1 / 8, 256

Changes = dict[Key, Values]


@dataclass
class ModelTuning:
    before_seconds: float
    after_seconds: float
    verdict: str = ""
    shares: dict[Tunable, float] = field(default_factory=dict)
    """The tuning schemas that the model uses, and the part of a run that each takes."""
    changes: Changes = field(default_factory=dict)
    """The values to persist."""
    trials: int = 0
    untried: int = 0


def _tunables(plan: Plan, index: int) -> Iterator[Tunable]:
    """Yields the tuning schemas of one step, its bodies included."""
    node, kernel = plan.nodes[index], plan.choices[index].kernel
    if kernel.tuning and kernel.tuning.parameters:
        first = node.optional(0)
        yield Tunable(kernel, first.dtype if first else DType.UNDEFINED)
    for body in (value for value in node.attributes.values() if isinstance(value, Plan)):
        for inner in range(len(body.nodes)):
            yield from _tunables(body, inner)


class _Trial:
    """The model, built with some values changed."""

    def __init__(
        self, session: InferenceSession, feeds: Mapping[str, Any], active: ActiveValues, changes: Changes
    ) -> None:
        def tuned(kernel: Kernel, dtype: DType) -> Values:
            values, tunable = active(kernel, dtype), Tunable(kernel, dtype)
            changed = changes.get(tunable.key, {})
            for parameter in tunable.parameters:
                if parameter.name in changed:
                    value = changed[parameter.name]
                    # A kernel that shares another's values may have narrower limits.
                    fits = parameter.minimum <= value <= parameter.maximum
                    values[parameter.name] = value if fits else parameter.default
            return values

        self._engine, self._feeds = session.engine.rebuilt(tuned=tuned), feeds
        self.plan, outputs = self._engine.execute(Variant(), feeds)
        overwrite(outputs)
        del outputs
        start = timer.clock()
        self.outputs = self._engine.execute(Variant(), feeds)[1]
        self.seconds = timer.clock() - start
        self.repeats = timer.repeats_for(self.seconds)

    def time_steps(self) -> Array:
        """Returns the seconds of each step."""
        runs = []
        for _ in range(self.repeats):
            times: list[tuple[float, float]] = []
            self.outputs = self._engine.execute(Variant(), self._feeds, times=times)[1]
            runs.append([end - start for start, end in times])
        return np.min(runs, axis=0)

    def time_whole(self) -> list[float]:
        times = timer.durations(lambda: self._engine.execute(Variant(), self._feeds), fewest=self.repeats)
        return [min(times)]

    def kernels(self) -> list[str]:
        return [step.kernel for step in self.plan.steps]


class ModelTuner:
    """It serves one call. The budget's time starts when it is made."""

    def __init__(
        self,
        session: InferenceSession,
        feeds: Mapping[str, Any],
        active: ActiveValues,
        seconds: float,
        progress: TuningProgress,
    ) -> None:
        self._session, self._feeds, self._active, self._progress = session, feeds, active, progress
        self._start, self._span = timer.clock(), seconds
        self._deadline = self._start + seconds
        self._base = _Trial(session, feeds, active, {})
        self._expected = self._base.outputs
        self._setup = timer.clock() - self._start  # Each trial costs this before it is timed.
        self._owners: dict[Key, Tunable] = {}
        self._steps: dict[Key, list[int]] = {}
        kernels = [
            kernel for library in session.engine.builder.registry.libraries for kernel in library.kernels
        ]
        for index in range(len(self._base.plan.nodes)):
            for key, tunable in {t.key: t for t in _tunables(self._base.plan, index)}.items():
                self._steps.setdefault(key, []).append(index)
                if key not in self._owners:
                    self._owners[key] = tunable.owner(kernels)

    def tune(self) -> ModelTuning:
        base = self._base
        times = timer.race(
            [base.time_whole],
            cost=base.seconds,
            aim=self._deadline,
            deadline=self._start + _BASELINE_SHARE * self._span,
            most_rounds=_TRIAL_ROUNDS,
        )
        seconds = float(np.median(times)) if times.size else base.seconds
        result = ModelTuning(seconds, seconds)
        if not self._steps:
            return replace(result, verdict="none of the model's kernels has tunable parameters")
        steps = base.time_steps()
        # Seeded random numbers differ from run to run too, but are the same in each new trial.
        if self._differs(base) and self._differs(_Trial(self._session, self._feeds, self._active, {})):
            raise OnnxLightError("cannot check tuned values: the model's outputs differ from run to run")
        shares = {key: float(steps[at].sum() / max(steps.sum(), 1e-9)) for key, at in self._steps.items()}
        ranked = sorted(shares, key=lambda key: -shares[key])
        result.shares = {self._owners[key]: shares[key] for key in ranked}
        proposed = self._search([key for key in ranked if shares[key] >= _SMALLEST_SHARE], result)
        del base, self._base
        changes = {key: values for key, values in proposed.items() if not self._harms_others(key, values)}
        if changes:
            self._confirm(changes, result)
        elif proposed:
            result.verdict = "the values that suit this model would slow others"
        elif result.trials:
            result.verdict = "no other value is faster beyond the noise"
        elif result.untried:
            result.verdict = "the budget is too short for a model this slow"
        else:
            result.verdict = "its tunable kernels take too little of a run, or have no candidates"
        return result

    def _race(self, rivals: Sequence[Any], aim: float, most_rounds: int, cost: float = 0) -> Array:
        return timer.race(
            rivals,
            cost=cost or self._base.seconds,
            aim=aim,
            deadline=self._deadline,
            most_rounds=most_rounds,
            after_round=lambda: self._progress.advance(min(1, (timer.clock() - self._start) / self._span)),
        )

    def _differs(self, trial: _Trial) -> bool:
        return difference(trial.outputs, self._expected, _TOLERANCE) is not None

    def _checked(self, changes: Changes) -> _Trial:
        trial = _Trial(self._session, self._feeds, self._active, changes)
        if self._differs(trial):
            raise KernelError("the model's outputs change")
        return trial

    def _describe(self, changes: Changes) -> str:
        return "; ".join(
            f"{self._owners[key]} {name}={value}" for key in changes for name, value in changes[key].items()
        )

    def _alternatives(self, key: Key) -> list[tuple[Key, Values]]:
        """Every parameter's nearest values come first, in case time runs out."""
        owner = self._owners[key]
        active = self._active(owner.kernel, owner.dtype)
        lists = []
        for parameter in owner.parameters:
            ordered = sorted({active[parameter.name], parameter.default, *parameter.candidates})
            here = ordered.index(active[parameter.name])
            nearest_first = sorted(range(len(ordered)), key=lambda index: abs(index - here))
            lists.append([(key, {parameter.name: ordered[index]}) for index in nearest_first[1:]])
        return [change for row in itertools.zip_longest(*lists) for change in row if change]

    def _search(self, keys: Sequence[Key], result: ModelTuning) -> Changes:
        pending = deque(
            dict(filter(None, row)) for row in itertools.zip_longest(*map(self._alternatives, keys))
        )
        timing = 2 * timer.FEWEST_ROUNDS * result.before_seconds
        reserve = _CONFIRMATIONS * (2 * self._setup + 1.5 * timing)
        end = min(self._start + _SEARCH_SHARE * self._span, self._deadline - reserve)
        best: dict[tuple[Key, str], tuple[float, int]] = {}
        while pending and timer.clock() + self._setup + timing <= end:
            aim = timer.clock() + (end - timer.clock()) / len(pending)
            changes = pending.popleft()
            result.trials += 1
            try:
                speedups = self._judge(changes, aim)
            except OnnxLightError as error:
                if len(changes) > 1:  # Tried alone, each change shows whether it is at fault.
                    pending.extend({key: values} for key, values in changes.items())
                else:
                    self._progress.note(f"{self._describe(changes)} is rejected: {error}")
                continue
            for key, speedup in speedups.items():
                [(name, value)] = changes[key].items()
                best[key, name] = max(best.get((key, name), (0, 0)), (speedup, value))
        result.untried = len(pending)
        proposed: Changes = {}
        for (key, name), (_, value) in best.items():
            proposed.setdefault(key, {})[name] = value
        return proposed

    def _judge(self, changes: Changes, aim: float) -> dict[Key, float]:
        """Returns the speedups of those changes that clearly help their own steps."""
        trial = self._checked(changes)
        aligned = trial.kernels() == self._base.kernels()  # A kernel may decline with some values.
        rivals = [t.time_steps if aligned else t.time_whole for t in (self._base, trial)]
        times, speedups = self._race(rivals, aim, _TRIAL_ROUNDS), {}
        for key in changes if times.size else ():
            before, after = times[:, :, self._steps[key] if aligned else [0]].sum(axis=2)
            speedup = float(np.median(before / after))
            self._progress.note(f"{self._describe({key: changes[key]})}: {speedup:.2f}x")
            if speedup > MARGIN and timer.assured_speedup(before, after) > 1:
                speedups[key] = speedup
        return speedups

    def _harms_others(self, key: Key, values: Values) -> bool:
        """Every model reads the cache. The kernel's own workloads stand for the others."""
        owner = self._owners[key]
        if not owner.calibratable:
            return False
        active = self._active(owner.kernel, owner.dtype)
        milliseconds = int(1000 * min(1, (self._deadline - timer.clock()) * _WORKLOAD_SHARE))
        budget = Budget(max(1, milliseconds), _WORKLOAD_MEBIBYTES)
        calibrator = Calibrator(owner, self._session.engine.threads, budget, TuningProgress())
        harms = calibrator.harms(active, active | values)
        if harms:
            self._progress.note(
                f"{self._describe({key: values})} is dropped: it harms the kernel's own workloads"
            )
        return harms

    def _confirm(self, changes: Changes, result: ModelTuning) -> None:
        """Times all the changes together on the whole model, and fills in the result."""
        self._progress.note(f"confirming {self._describe(changes)}")
        result.verdict = "too little time is left to confirm a gain"
        samples = []
        for left in range(_CONFIRMATIONS, 0, -1):
            if timer.clock() + 2 * self._setup > self._deadline:
                return
            aim = timer.clock() + (self._deadline - timer.clock()) / left
            try:
                # Being built first may be an advantage, so each is first once.
                if left % 2:
                    rivals = [self._checked({}).time_whole, self._checked(changes).time_whole]
                else:
                    rivals = [self._checked(changes).time_whole, self._checked({}).time_whole]
                    rivals.reverse()
            except OnnxLightError as error:
                result.verdict = f"the faster values fail together: {error}"
                return
            times = self._race(rivals, aim, _CONFIRMATION_ROUNDS, result.before_seconds).sum(axis=2)
            del rivals
            if times.shape[1] < timer.FEWEST_ROUNDS:
                return
            if timer.assured_speedup(times[0], times[1]) <= _MODEL_MARGIN:
                result.verdict = "the gain on the whole model is within the noise"
                return
            samples.append(times)
        result.before_seconds, result.after_seconds = np.median(np.hstack(samples), axis=1).tolist()
        result.changes, result.verdict = changes, "the gain is confirmed on the whole model"
