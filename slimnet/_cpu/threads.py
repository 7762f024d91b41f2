"""How many threads to use."""

from __future__ import annotations

import math
import os
from pathlib import Path

from slimnet._cpu.loop import MAX_THREADS

# Handing a thread its tasks, and its results back, takes a microsecond or two.
_CYCLES_PER_THREAD = 12_000


def quota_cores(
    root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> float:
    """Return the cores' worth of time that the process's cgroups allow; infinity with no limit."""
    folders = {root, root / "cpu"}
    for line in own.read_text().splitlines() if own.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            path = Path(group.lstrip("/"))
            folders |= {root / controllers / part for part in (path, *path.parents)}
    limits = [math.inf]
    for folder in folders:
        # The first file is cgroup version 2's, and the other two are version 1's.
        files = (folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        words = " ".join(file.read_text() for file in files if os.access(file, os.R_OK)).split()
        if len(words) == 2 and words[0].isdecimal():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def thread_count(requested: int = 0) -> int:
    """Return `requested`, or else ``SLIMNET_NUM_THREADS``, or else the cores that can be had."""
    setting = os.environ.get("SLIMNET_NUM_THREADS") or "0"
    if not setting.isdecimal():
        raise ValueError(f"SLIMNET_NUM_THREADS must be a number of threads, not {setting!r}")
    if requested < 0:
        raise ValueError(f"the number of threads cannot be negative, but is {requested}")
    count = requested or int(setting)
    if not count:
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
        # This is how joblib, and most batch systems, tell a worker its share of the cores.
        share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        allowed = int(share) if share.isdecimal() else 0
        count = math.ceil(min(cores, quota_cores(), allowed or cores))
    return min(count, MAX_THREADS)


def threads_for(cycles: float, most: int) -> int:
    """Return how many threads a step of about so many cycles is worth."""
    return int(max(min(cycles // _CYCLES_PER_THREAD, most), 1))
