"""What `SessionOptions.enable_profiling` collects."""

from __future__ import annotations

import itertools
import json
import os
import threading
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from .._base.errors import OnnxLightError
from .._plan.plan import Step
from .._plan.trace import event, step_name
from .environment import CPU_PROVIDER

_MOST_EVENTS = 1_000_000  # so that a service that never ends its profile does not grow for ever


class Recorder:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        self._runs: list[tuple[int, Sequence[Step], Sequence[tuple[float, float]]]] = []
        self._count = 0

    def add(self, steps: Sequence[Step], times: Sequence[tuple[float, float]]) -> None:
        if times and self._count < _MOST_EVENTS:
            self._count += len(times) + 1
            self._runs.append((threading.get_native_id(), steps, times))

    def _events(self) -> list[dict[str, Any]]:
        """With the names and categories that readers of onnxruntime's profiles look for."""
        runs, events = list(self._runs), []
        origin = min((times[0][0] for _, _, times in runs), default=0.0)
        for thread, steps, times in runs:
            where = {"pid": os.getpid(), "tid": thread}
            events.append(event("model_run", "Session", times[0][0] - origin, times[-1][1] - origin) | where)
            for step, (start, end) in zip(steps, times, strict=True):
                details = {"op_name": step.op_type, "provider": CPU_PROVIDER, "kernel": step.kernel}
                name = f"{step_name(step)}_kernel_time"
                events.append(event(name, "Node", start - origin, end - origin, **details) | where)
        return events

    def write(self) -> str:
        """Returns the name of the new file."""
        for path in itertools.chain([self._stem], (f"{self._stem}_{n}" for n in itertools.count(1))):
            try:
                with open(f"{path}.json", "x", encoding="utf-8") as file:
                    json.dump(self._events(), file)
                break
            except FileExistsError:  # of another session that began in the same second
                continue
            except OSError as error:
                raise OnnxLightError(f"cannot write {path}.json: {error.strerror}") from None
        return f"{path}.json"
