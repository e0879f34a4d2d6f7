"""How many threads are worth giving to llama.cpp."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

QUOTA = Path("/sys/fs/cgroup/cpu.max")
TOPOLOGY = Path("/sys/devices/system/cpu")


def usable_cpus() -> int:
    """The physical cores that this process may run on, within its container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        # Elsewhere about half are second threads of a core, or efficiency cores.
        count = os.cpu_count() or 1
        return max(count // 2, min(count, 4))
    allowed = os.sched_getaffinity(0)
    count = len(allowed)
    with suppress(OSError):
        cores = {(TOPOLOGY / f"cpu{n}/topology/thread_siblings").read_text() for n in allowed}
        count = max(len(cores), min(count, 4))  # with very few cores, second threads do help
    with suppress(OSError, ValueError):  # the quota is "max" where there is none
        quota, period = map(int, QUOTA.read_text().split())
        count = min(count, max(1, quota // period))
    return count
