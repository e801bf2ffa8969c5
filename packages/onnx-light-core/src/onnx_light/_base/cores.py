"""How many cores this process may keep busy."""

from __future__ import annotations

import math
from pathlib import Path

from .._native import count_physical_cores, count_processors


def _quota(folder: Path) -> float:
    """Returns a cgroup's quota in cores, from the files of either version of cgroups."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
        except (OSError, ValueError):  # There is no such controller, or the quota is "max".
            continue
        if quota > 0 and period > 0:
            return quota / period
    return math.inf


def cgroup_cores(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """Returns the tightest quota of this process's cgroup and those above it."""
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


def usable_processors() -> int:
    """Returns the smaller of the number of logical processors in the affinity mask and the quota."""
    return max(1, int(min(count_processors(), cgroup_cores())))


def default_threads() -> int:
    """Returns one for each physical core, as far as the quota allows."""
    return min(count_physical_cores(), usable_processors())
