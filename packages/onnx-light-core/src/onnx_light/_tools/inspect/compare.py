"""The first step of the real plan that disagrees with another runtime, or that yields NaN.

A step whose output is a value of the model is checked by running, in the other runtime and on our own
values, the model's nodes between that value and the nearest earlier ones. An output that a rewrite added is
held against the result of the nodes that its step stands for, in each layout that fits. If none matches, that
proves nothing, since it may be no value of the model at all: the next value that is checked decides.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.dtypes import Array
from ..._base.errors import InputError, KernelError, OnnxLightError
from ..._load.test_data import write_values
from ..._plan.builder import Variant
from ..._plan.plan import Plan
from ..._plan.trace import step_name
from ..._session.engine import Engine
from ..._session.session import InferenceSession
from ..common import Model, Progress, feeds_of, non_negative, session_of
from ..comparer import is_float
from ..inputs import blaming, describe_value
from .bodies import Bodies, Body
from .comparison import Comparison, OutputCheck, StepCheck
from .original import Original
from .peers import check_peer, plain_feeds
from .replay import CannotReplay, Replay, Replayed, Verdict

_MOST_PERMUTED_AXES = 6


def _has_nan(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_nan, value.values() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return is_float(value) and bool(np.isnan(value).any())
    return isinstance(value, float) and math.isnan(value)


def _badness(verdict: Verdict) -> tuple[bool, float]:
    return not verdict.agrees, verdict.own


def _layouts(array: Any, expected: Any) -> Iterator[Array]:
    """Yields the ways to read an array as one of the expected shape."""
    if not (isinstance(array, np.ndarray) and isinstance(expected, np.ndarray)):
        return
    if is_float(array) and is_float(expected):  # A rewrite may compute in a wider type than the model.
        with np.errstate(all="ignore"):
            array = array.astype(expected.dtype, copy=False)
    if array.size != expected.size or array.dtype != expected.dtype:
        return
    yield array.reshape(expected.shape)
    if array.ndim == expected.ndim <= _MOST_PERMUTED_AXES:
        for axes in itertools.islice(itertools.permutations(range(array.ndim)), 1, None):
            if tuple(array.shape[axis] for axis in axes) == expected.shape:
                yield np.ascontiguousarray(array.transpose(axes))


class _Checker:
    """It observes the steps of one run, in order, and gives each a `StepCheck`."""

    def __init__(self, original: Original, replay: Replay, progress: Progress | None) -> None:
        self._original, self._replay, self._progress = original, replay, progress
        self._bodies: dict[tuple[int, str], _Checker] = {}  # They go by step and attribute.
        self.steps: list[StepCheck] = []
        self.evidence: dict[int, Replayed] = {}
        """For each step, the piece of the model by which it was judged."""
        self.refusal: str | None = None
        self._named: list[dict[int, str]] = []
        self._makers: dict[object, int] = {}
        # For each step, these are the undecided steps that its outputs come from.
        self._waiting: list[set[int]] = []
        # These steps' outputs matched no value of the model, which alone proves nothing.
        self._suspects: dict[int, Verdict] = {}

    def __call__(self, plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        step, node = plan.steps[index], plan.nodes[index]
        self._named = self._named or self._original.named_outputs(plan)
        computed = [x for v, x in zip(node.inputs, inputs, strict=True) if v and v.constant is None]
        makes_nan = _has_nan(outputs) and not _has_nan(computed)
        self.steps.append(StepCheck(index, step_name(step), step.op_type, step.kernel, step.nodes, makes_nan))
        before = (self._waiting[self._makers[value]] for value in node.inputs if value in self._makers)
        self._waiting.append({index}.union(*before))
        self._makers.update(dict.fromkeys(node.outputs, index))
        # A kernel need not make an output that nothing reads.
        named = {name: outputs[i] for i, name in self._named[index].items() if outputs[i] is not None}
        try:
            if named:
                self._check_named(index, named)
            else:
                self._check_added(index, outputs)
        except CannotReplay as reason:
            self.refusal = self.refusal or str(reason)
            self._set(index, note=str(reason))
            for name, value in named.items():
                self._replay.keep(name, value, None)
            if named:
                self._waiting[index] = set()
        if self._progress:
            self._progress((index + 1) / len(plan.steps))

    def open_body(self, body: Body, inputs: Sequence[Any]) -> _Checker | None:
        """Returns the checker for a body that starts with these inputs, or None if it cannot be replayed."""
        found = self._original.body(body.outer.nodes[body.step].name, body.attribute)
        if found is None:
            return None
        original, outer_names = found
        names = (value.name for value in body.plan.inputs)
        feeds = {name: original.as_declared(name, value) for name, value in zip(names, inputs, strict=True)}
        feeds = {name: value for name, value in feeds.items() if name in outer_names or original.takes(name)}
        try:
            feeds |= {
                name: self._replay.value(outer) for name, outer in outer_names.items() if name not in feeds
            }
        except CannotReplay:
            return None
        checker = _Checker(original, self._replay.of_body(original, feeds), None)
        self._bodies[body.step, body.attribute] = checker
        return checker

    def results(self) -> tuple[StepCheck, ...]:
        bodies: dict[int, dict[str, tuple[StepCheck, ...]]] = {}
        for (index, attribute), checker in self._bodies.items():
            bodies.setdefault(index, {})[attribute] = checker.results()
        return tuple(replace(step, subgraphs=bodies.get(step.index, {})) for step in self.steps)

    def first_fault(self) -> tuple[_Checker, StepCheck] | None:
        """Returns the first bad step, or the first one inside it, with the checker that judged that."""
        for step in self.results():
            for (index, _), checker in self._bodies.items():
                if index == step.index and (inner := checker.first_fault()):
                    return inner
            if step.status == "differs" or step.makes_nan:
                return self, step
        return None

    def save(self, folder: Path, index: int) -> None:
        replayed = self.evidence[index]
        model = self._original.model(replayed.piece, replayed.feeds | replayed.expected)
        data = folder / "test_data_set_0"
        try:
            data.mkdir(parents=True)
            (folder / "model.onnx").write_bytes(model.SerializeToString())
            write_values(data, "input", replayed.feeds)
            with contextlib.suppress(TypeError, ValueError):  # ONNX's helpers cannot write every map.
                write_values(data, "output", replayed.expected)
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None

    def _set(self, index: int, verdict: Verdict | None = None, **fields: Any) -> None:
        if verdict:
            fields["status"] = "agrees" if verdict.agrees else "differs"
            fields.update(own_error=verdict.own, inherited_error=verdict.inherited, total_error=verdict.total)
        self.steps[index] = replace(self.steps[index], **fields)

    def _check_named(self, index: int, named: Mapping[str, Any]) -> None:
        """Checks a step by those of its outputs that are values of the model."""
        replayed = self._replay.run(list(named))
        verdicts = {name: self._replay.judge(replayed, name, value) for name, value in named.items()}
        worst = max(verdicts, key=lambda name: _badness(verdicts[name]))
        for name, value in named.items():
            self._replay.keep(name, value, replayed)
        got, expected = describe_value(named[worst]), describe_value(replayed.expected[worst])
        if got != expected and verdicts[worst].own == math.inf:
            self._set(index, note=f"{worst!r} is {got}, and {expected} is expected")
        self._decide(index, verdicts[worst], replayed)

    def _check_added(self, index: int, outputs: Sequence[Any]) -> None:
        """Checks a step whose outputs a rewrite added."""
        self._set(index, note="its result is no value of the model")
        names = self._original.results_of(self.steps[index].nodes)
        if not names:
            return
        replayed = self.evidence[index] = self._replay.run(names)
        matches = []
        for output in outputs:
            tried = [
                (self._replay.judge(replayed, name, layout), name, layout)
                for name in names
                for layout in _layouts(output, replayed.expected[name])
            ]
            if tried:
                matches.append(min(tried, key=lambda entry: _badness(entry[0])))
        for name in names:  # The other runtime's values stand in, so that no piece has to run again.
            if not self._replay.knows(name):
                self._replay.keep(name, replayed.expected[name], replayed)
        if not matches:
            return
        worst = max((verdict for verdict, _, _ in matches), key=_badness)
        if not worst.agrees:
            self._suspects[index] = worst
        elif len(matches) == len(outputs):
            for _, name, layout in matches:
                self._replay.keep(name, layout, replayed)
            self._set(index, note="")
            self._decide(index, worst, replayed)

    def _decide(self, index: int, verdict: Verdict, replayed: Replayed) -> None:
        """Settles the step, and the undecided ones before it."""
        group, self._waiting[index] = sorted(self._waiting[index]), set()
        for member in group:
            self.evidence.setdefault(member, replayed)
        unchecked = [member for member in group[:-1] if self.steps[member].status == "unchecked"]
        if verdict.agrees:
            self._set(index, verdict)
            for member in unchecked:
                self._set(member, status="agrees", note=f"checked through step {index}")
            return
        blamed = next((member for member in group if member in self._suspects), index)
        earlier = ", ".join(str(member) for member in group if member < blamed)
        if earlier or blamed != index:
            self._set(blamed, note=f"the error may also come from step {earlier}" if earlier else "")
        self._set(blamed, self._suspects.get(blamed, verdict))
        for member in (*unchecked, index):
            if member > blamed and self.steps[member].status == "unchecked":
                self._set(member, note=f"it cannot be told apart from step {blamed}")


def _check_outputs(
    session: InferenceSession, replay: Replay, results: Sequence[Any]
) -> Iterator[OutputCheck]:
    for name, value in zip(session.engine.output_names, results, strict=True):
        try:
            verdict = replay.judge(replay.run([name]), name, value)
            yield OutputCheck(name, verdict.agrees, verdict.total)
        except CannotReplay:
            yield OutputCheck(name, None, None)


class _BodyWatcher:
    """It gives the first run of each subgraph a checker of its own."""

    def __init__(self, engine: Engine, main: _Checker) -> None:
        self._bodies, self._main = Bodies(engine), main
        self._checkers: dict[int, _Checker | None] = {}  # A body has None from its second run on.

    def __call__(self, key: int, index: int, inputs: list[Any], outputs: list[Any]) -> None:
        body = self._bodies[key]
        if index < 0:
            around = None if key in self._checkers else self._checkers.get(body.outer.native.id, self._main)
            self._checkers[key] = around.open_body(body, inputs) if around else None
        elif checker := self._checkers[key]:
            checker(body.plan, index, inputs, outputs)


def compare(
    model: Model,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    against: str = "reference",
    tolerance: float | None = None,
    save: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Checks each step of the plan that really runs against "reference", "onnxruntime" or a library.

    `tolerance` bounds a step's own error in floating point; by default 1e-4, or more for 16-bit types.
    `save` names a new or empty folder for the first bad step, as a model with its test data.
    """
    tolerance = None if tolerance is None else non_negative("tolerance", tolerance)
    folder = None if save is None else Path(save)
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists: name a new or empty folder to save the step in")
    check_peer(against)
    session = session_of(model, options)
    feeds, generated = feeds_of(session, feeds, dims)
    feeds = plain_feeds(session, feeds)
    source = session.engine.builder.source
    with source.reading():
        original = Original(session.engine.builder)
        replay = Replay(original, against, feeds, session.engine.builder.precision, tolerance)
        checker = _Checker(original, replay, progress)
        outputs: tuple[OutputCheck, ...] = ()
        failure = None
        try:
            bodies = _BodyWatcher(session.engine, checker)
            results = session.engine.execute(
                Variant(), feeds, on_step=checker, on_body_step=bodies, times=[]
            )[1]
            if not original.is_random():
                results = session.run(None, feeds)  # Kernels work in place only while nothing observes them.
            outputs = tuple(_check_outputs(session, replay, results))
        except KernelError as error:
            failure = str(error)
    steps = checker.results()
    judge, first = checker.first_fault() or (checker, None)
    agrees = not (first or failure or any(output.agrees is False for output in outputs))
    if agrees and checker.refusal and all(step.status == "unchecked" for step in steps):
        with blaming(generated):
            raise OnnxLightError(f"no step could be checked. The first: {checker.refusal}")
    saved = None
    if folder and first and first.index in judge.evidence:
        with source.reading():
            judge.save(folder, first.index)
        saved = str(folder)
    return Comparison(against, agrees, first, failure, steps, outputs, saved, generated)
