"""Tunes the kernels that a model uses, and persists what it finds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ..._choose import tuning_cache
from ..._choose.tuned_values import ActiveValues
from ..._choose.tuning_keys import this_machine
from ..._choose.tuning_path import cache_path
from ..._session.settings import positive_integer
from ..common import Model, feeds_of, session_of
from .model import ModelTuner
from .progress import TuningProgress

DEFAULT_MILLISECONDS = 30_000


def tune(
    model: Model,
    feeds: Mapping[str, Any] | None = None,
    *,
    maximum_duration_ms: int = DEFAULT_MILLISECONDS,
    cache: str | os.PathLike[str] | None = None,
    progress: TuningProgress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Does what `onnx-light tune` does, also for `kernels=`, and returns what that prints with `--json`.

    Sessions that are made afterwards use the new values.
    """
    seconds = positive_integer("maximum_duration_ms", maximum_duration_ms) / 1000
    session = session_of(model, options)
    path, machine = cache_path(cache), this_machine(session.engine.threads)
    tuning_cache.update(path, machine, {})
    active = ActiveValues(machine.threads, path)
    result = ModelTuner(
        session, feeds_of(session, feeds), active, seconds, progress or TuningProgress()
    ).tune()
    updated = bool(result.changes) and tuning_cache.update(path, machine, result.changes)
    entries = []
    for tunable, share in result.shares.items():
        before = active(tunable.kernel, tunable.dtype)
        values = {"before": before, "after": before | result.changes.get(tunable.key, {})}
        entries.append({**tunable.key._asdict(), "name": str(tunable), "share": share, **values})
    return {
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
