"""The machine, a cgroup and the C library decide what CPUs and memory this process gets."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

import psutil

# The files that hold a cgroup's limits, in version 2 and then in version 1.
MEMORY_LIMIT_FILES = ["memory.max", "memory.limit_in_bytes"]
CPU_QUOTA_FILES = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]

# The parameters of glibc's `mallopt`, as malloc.h numbers them.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3


@cache
def usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes of the machine's memory, or the limit of a cgroup if that is lower."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders(root, "memory"):
        for name in MEMORY_LIMIT_FILES:
            with suppress(OSError, ValueError):  # There is no such file, or it says `max`.
                limits.append(int((folder / name).read_text()))
    return min(limits)


def keep_freed_memory() -> None:
    """Have glibc keep the arrays of one batch for the next, which saves their page faults.

    The command does this. The Python functions leave their caller's allocator alone.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_TRIM_THRESHOLD, 2**26)
    mallopt(M_TOP_PAD, 2**24)
    mallopt(M_MMAP_THRESHOLD, 2**25)


def usable_cpus(root: Path = Path("/")) -> int:
    """Count the CPUs that this process may run on, or fewer if a quota would throttle them."""
    if hasattr(os, "sched_getaffinity"):
        cpu_count = len(os.sched_getaffinity(0))
    else:
        cpu_count = os.cpu_count() or 1
    return min([cpu_count, *_cpu_quotas(root)])


@cache
def _cpu_quotas(root: Path) -> list[int]:
    """Return the quota of each cgroup that has one, rounded up to whole CPUs."""
    quotas = []
    for folder in _cgroup_folders(root, "cpu"):
        for names in CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # There is no such file, or it says `max`.
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(ceil(quota / period))
    return quotas


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup, and of the cgroups above it."""
    listing = root / "proc/self/cgroup"
    if not listing.exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all its controllers.
            mount = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / controller
        else:
            continue

        cgroup = Path(path.removeprefix("/"))
        for folder in [cgroup, *cgroup.parents]:
            yield mount / folder
