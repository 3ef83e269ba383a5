"""What the machine, and any cgroup around this process, allow it to use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups(root, "memory"):
        for name in "memory.max", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # No such file, or the word `max`.
                limits.append(int((folder / name).read_text()))
    return min(limits)


def usable_cpus(root: Path = Path("/")) -> int:
    """Those of the CPU affinity, or fewer if a quota would throttle them."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *_cpu_quotas(root)])


@cache
def _cpu_quotas(root: Path) -> list[int]:
    quotas = []
    for folder in _cgroups(root, "cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # No such file, or the word `max`.
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [ceil(quota / period)] if quota > 0 else []
    return quotas


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 2 and version 1."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount, own = root / "sys/fs/cgroup" / (controllers and controller), Path(path[1:])
            yield from (mount / group for group in (own, *own.parents))
