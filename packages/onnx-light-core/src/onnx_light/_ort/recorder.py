"""What `SessionOptions.enable_profiling` collects."""

from __future__ import annotations

import itertools
import json
import os
import threading
import time
import warnings
import weakref
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from .._base.errors import OnnxLightError, OnnxLightWarning
from .._plan.plan import Step
from .._plan.trace import event, step_name
from .environment import CPU_PROVIDER

_MOST_EVENTS = 1_000_000  # A service that never ends its profile must not grow for ever.


class Recorder:
    """Unless `write` is called, it writes its file when `owner` is collected, or else at exit."""

    def __init__(self, prefix: str, owner: object) -> None:
        self.start_ns = time.time_ns()
        self._stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        self._folder = "" if os.path.isabs(self._stem) else os.getcwd()
        self._runs: list[tuple[int, Sequence[Step], Sequence[tuple[float, float]]]] = []
        self._count = 0
        self._recording_process = os.getpid()
        self._finalizer = weakref.finalize(owner, self._write_unasked)

    def add(self, steps: Sequence[Step], times: Sequence[tuple[float, float]]) -> None:
        if times and self._count < _MOST_EVENTS:
            self._recording_process = os.getpid()
            self._count += len(times) + 1
            self._runs.append((threading.get_native_id(), steps, times))

    def _events(self) -> list[dict[str, Any]]:
        """Returns them with the names and categories that readers of onnxruntime's profiles look for."""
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
        """Returns the name of the new file. A relative prefix counts from where the session was made."""
        for number in itertools.count():
            name = f"{self._stem}_{number}.json" if number else f"{self._stem}.json"
            path = os.path.join(self._folder, name)
            try:
                with open(path, "x", encoding="utf-8") as file:
                    json.dump(self._events(), file)
                break
            except FileExistsError:  # Another session began in the same second.
                continue
            except OSError as error:
                raise OnnxLightError(f"cannot write {name}: {error.strerror}") from None
        self._finalizer.detach()
        return name if os.path.exists(name) and os.path.samefile(name, path) else path

    def _write_unasked(self) -> None:
        if self._recording_process != os.getpid():  # This is a forked child that has run nothing.
            return
        try:
            self.write()
        except OnnxLightError as error:
            warnings.warn(f"a profile is lost: {error}", OnnxLightWarning, stacklevel=1)
