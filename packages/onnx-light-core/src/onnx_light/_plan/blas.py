"""Keeps the BLAS library behind NumPy within a session's threads, and out of the way of `fork`.

While a model loads or a Python step runs, its thread is a *user* of BLAS, and the library is limited to that
session's threads. The program's own setting comes back when the last user leaves. threadpoolctl finds the
libraries, but native code (`blas_threads.h`) sets the limits: a step may take only a microsecond, and
threadpoolctl lets only one thread at a time change OpenBLAS.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

from .._native import add_blas_library, begin_fork, blas_users, end_fork

_POLL_SECONDS = 0.001
_PATIENCE_SECONDS = 5  # Where a thread's state cannot be read, one that stands still for so long is asleep.

_known_libraries: set[str] = set()
_modules_at_last_search = 0


def find_libraries() -> None:
    """Tells native code of the libraries that are loaded. A new one comes only with an import."""
    global _modules_at_last_search
    if len(sys.modules) == _modules_at_last_search:
        return
    import threadpoolctl

    modules = len(sys.modules)
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.filepath in _known_libraries:
            continue
        _known_libraries.add(library.filepath)
        for getter, setter, per_thread in _thread_functions(library):
            if hasattr(library.dynlib, getter) and hasattr(library.dynlib, setter):
                add_blas_library(_address(library, getter), _address(library, setter), per_thread)
                break
    _modules_at_last_search = modules


def _thread_functions(library: Any) -> list[tuple[str, str, bool]]:
    """Returns the names that its getter and setter may have, and whether they act on one thread only."""
    if library.internal_api == "mkl":
        return [("MKL_Get_Max_Threads", "MKL_Set_Num_Threads_Local", True)]
    if getattr(library, "threading_layer", None) == "openmp":
        return [("omp_get_max_threads", "omp_set_num_threads", True)]
    if library.internal_api in ("openblas", "flexiblas"):
        getters = [name for name in library.check_symbols if "_get_num_threads" in name]
        return [(getter, getter.replace("_get_", "_set_"), False) for getter in getters]
    return []


def _address(library: Any, function: str) -> int:
    return ctypes.cast(getattr(library.dynlib, function), ctypes.c_void_p).value or 0


def _before_fork() -> None:
    """Waits until no user is in a call that runs on OpenBLAS's threads, which forking stops.

    New calls stay on one thread from `begin_fork` on. So a user is safe once it has left, or has moved on in
    its Python code, or sleeps. It need not finish its step, which may be waiting for this very thread.
    """
    begin_fork()
    users = {ticket: thread for ticket, thread in blas_users().items() if thread != threading.get_ident()}
    positions = {thread: _position(thread) for thread in users.values()}
    start, slept = time.monotonic(), False
    while users:
        time.sleep(_POLL_SECONDS)
        present = blas_users()
        users = {
            ticket: thread
            for ticket, thread in users.items()
            if ticket in present and _position(thread) == positions[thread]
        }
        # One look is not enough, since a thread may sleep on a lock of OpenBLAS that another just released.
        asleep = all(_is_asleep(thread, time.monotonic() - start) for thread in users.values())
        if asleep and slept:
            break
        slept = asleep


def _position(thread: int) -> tuple[FrameType, int] | None:
    """Returns where the thread is in its Python code."""
    frame = sys._current_frames().get(thread)
    return (frame, frame.f_lasti) if frame else None


def _is_asleep(thread: int, seconds_waited: float) -> bool:
    native_ids = {known.ident: known.native_id for known in threading.enumerate()}
    try:
        status = Path(f"/proc/self/task/{native_ids.get(thread)}/stat").read_bytes()
    except OSError:
        return seconds_waited > _PATIENCE_SECONDS
    return status.rpartition(b")")[2].split()[0] == b"S"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=functools.partial(end_fork, in_child=False),
        after_in_child=functools.partial(end_fork, in_child=True),
    )
