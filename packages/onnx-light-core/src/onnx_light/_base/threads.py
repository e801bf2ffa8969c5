"""How many threads this process may keep busy, and a lock for those that it forks among."""

from __future__ import annotations

import math
import os
import threading
import weakref
from pathlib import Path


class ForkSafeLock:
    """A lock that a forked child finds free: the thread that held it is not there to release it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_locks() -> None:
    for lock in _locks:
        if lock._lock.acquire(blocking=False):  # free, or held by the thread that forked
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def _quota(folder: Path) -> float:
    """In cores, from either version of cgroups."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
        except (OSError, ValueError):  # no such controller, or "max"
            continue
        if quota > 0 and period > 0:
            return quota / period
    return math.inf


def cgroup_cores(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """The tightest quota of this process's cgroup and those above it."""
    try:
        entries = [line.split(":", 2) for line in membership.read_text().splitlines()]
    except OSError:
        return math.inf
    cores = math.inf
    for _, controllers, path in (entry for entry in entries if len(entry) == 3):
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            cores = min(cores, *(_quota(root / controllers / level) for level in (group, *group.parents)))
    return cores


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cgroup_cores())))
