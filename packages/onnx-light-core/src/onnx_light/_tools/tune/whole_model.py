"""Tunes the kernels that a model uses, and persists what it finds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..._choose import tuning_cache
from ..._choose.tuned_values import ActiveValues
from ..._choose.tuning_keys import this_machine
from ..._choose.tuning_path import cache_path
from ..._session.settings import positive_integer
from ..._show.blocks import Block, Share, Shown, Table, number
from ..._show.words import count, duration
from ..common import Model, feeds_of, session_of
from ..inputs import GeneratedInput, about_generated, blaming
from .model import ModelTuner
from .progress import TuningProgress

DEFAULT_MILLISECONDS = 30_000


class TuningResult(Shown, dict[str, Any]):
    """The object that `onnx-light tune --json` prints. It prints as that command does without the option."""

    generated: tuple[GeneratedInput, ...] = ()

    def blocks(self) -> Iterator[Block]:
        times = f"{duration(self['before_seconds'])} before and {duration(self['after_seconds'])} after"
        yield f"A run takes {times} ({self['speedup']:.2f}x): {self['verdict']}."
        if self.generated:
            yield about_generated(self.generated)
        if self["schemas"]:
            rows = ((entry["name"], Share(entry["share"]), _changes(entry)) for entry in self["schemas"])
            yield Table("Tuning schemas", ["Kernel", number("Share"), "Values"], rows)
        untried = f" {self['untried']} more need a higher --maximum-duration-ms." if self["untried"] else ""
        yield f"It made {count(self['trials'], 'trial')}.{untried}"
        yield "The cache is {status}: {path}".format(**self["cache_update"])


def _changes(entry: Mapping[str, Any]) -> str:
    before, after = entry["before"], entry["after"]
    return (
        ", ".join(f"{name} {old} -> {after[name]}" for name, old in before.items() if old != after[name])
        or "kept"
    )


def tune(
    model: Model,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    maximum_duration_ms: int = DEFAULT_MILLISECONDS,
    cache: str | os.PathLike[str] | None = None,
    progress: TuningProgress | None = None,
    **options: Any,
) -> TuningResult:
    """Does what `onnx-light tune` does, also for `kernels=`, and returns what that prints with `--json`.

    Sessions that are made afterwards use the new values.
    """
    seconds = positive_integer("maximum_duration_ms", maximum_duration_ms) / 1000
    session = session_of(model, options)
    path, machine = cache_path(cache), this_machine(session.engine.threads)
    tuning_cache.update(path, machine, {})
    active = ActiveValues(machine.threads, path)
    feeds, generated = feeds_of(session, feeds, dims)
    with blaming(generated):
        result = ModelTuner(session, feeds, active, seconds, progress or TuningProgress()).tune()
    updated = bool(result.changes) and tuning_cache.update(path, machine, result.changes)
    entries = []
    for tunable, share in result.shares.items():
        before = active(tunable.kernel, tunable.dtype)
        values = {"before": before, "after": before | result.changes.get(tunable.key, {})}
        entries.append({**tunable.key._asdict(), "name": str(tunable), "share": share, **values})
    data = {
        "tuning_options": {"maximum_duration_ms": maximum_duration_ms, "threads": machine.threads},
        "schemas": entries,
        "trials": result.trials,
        "untried": result.untried,
        "before_seconds": result.before_seconds,
        "after_seconds": result.after_seconds,
        "speedup": result.before_seconds / result.after_seconds,
        "verdict": result.verdict,
        "cache_update": {"status": "updated" if updated else "unchanged", "path": str(path)},
    }
    shown = TuningResult(data)
    shown.generated = generated
    return shown
