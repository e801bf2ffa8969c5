"""Runs checks in a child process, so that a native kernel that crashes can be named."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import onnx

from .case import Case

Announce: TypeAlias = Callable[[Case, str], None]
"""A task calls it before it runs a case, with the names of the kernels that may run."""
Task: TypeAlias = Callable[[Announce], Any]


class Crash(NamedTuple):
    cause: str
    case: Case | None
    kernels: str


def save(case: Case) -> str:
    """Writes the case into a new folder, and returns the command that runs it."""
    folder = Path(tempfile.mkdtemp(prefix="onnx-light-case-"))
    onnx.save(case.model, folder / "model.onnx")
    arrays: dict[str, Any] = {name: x for name, x in case.feeds.items() if isinstance(x, np.ndarray)}
    np.savez(folder / "inputs.npz", **arrays)
    return f"onnx-light run {folder / 'model.onnx'} --inputs {folder / 'inputs.npz'}"


def _serve(tasks: Sequence[Task], results: IO[bytes], latest: IO[bytes]) -> NoReturn:
    def announce(case: Case | None, kernels: str) -> None:
        os.pwrite(latest.fileno(), pickle.dumps((case, kernels)), 0)

    try:
        faulthandler.disable()
        for task in tasks:
            announce(None, "")
            try:
                outcome = pickle.dumps((task(announce), None))
            except Exception as error:
                outcome = pickle.dumps((None, error))
            results.write(outcome)
            results.flush()
    finally:
        sys.stdout.flush()
        os._exit(0)


def _cause(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    return f"{signal.Signals(-code).name}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


def _until_a_crash(tasks: Sequence[Task]) -> Iterator[Any]:
    reading, writing = os.pipe()
    with open(reading, "rb") as results, open(writing, "wb") as sink, tempfile.TemporaryFile() as latest:
        sys.stdout.flush()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # The pool allows a fork.
            child = os.fork()
        if child == 0:
            _serve(tasks, sink, latest)
        sink.close()
        try:
            for _ in tasks:
                result, error = pickle.load(results)
                if error:
                    raise error
                yield result
        except (EOFError, pickle.UnpicklingError):
            status, child = os.waitpid(child, 0)[1], 0
            yield Crash(_cause(status), *pickle.load(latest))
        finally:
            if child:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def run_tasks(tasks: Sequence[Task], *, isolated: bool) -> list[Any]:
    """Returns each task's result, or a Crash. After a crash, a new child goes on with the next task."""
    if not isolated or not hasattr(os, "fork"):
        return [task(lambda case, kernels: None) for task in tasks]
    outcomes: list[Any] = []
    while len(outcomes) < len(tasks):
        outcomes += _until_a_crash(tasks[len(outcomes) :])
    return outcomes
