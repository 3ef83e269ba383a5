"""The CPUs and the memory that this process gets from the machine, a cgroup and the C library."""

import ctypes
import os
import platform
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


def keep_freed_memory() -> None:
    """Have glibc keep the arrays of one batch for the next, which spares their page faults.

    The command does this. The Python functions leave their caller's allocator alone.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, top_pad, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -2, -3
        for setting, size in (trim_threshold, 2**26), (top_pad, 2**24), (mmap_threshold, 2**25):
            mallopt(setting, size)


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
            mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(path[1:])
            yield from (mount / folder for folder in (group, *group.parents))
