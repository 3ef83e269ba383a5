"""A cgroup's limits count, in version 2 and in version 1."""

import os

import pytest

from hybridnet_cli.runtime import threads
from hybridnet_cli.runtime.limits import usable_cpus, usable_memory


def write_cgroup(root, membership, files):
    """Lay out, under `root`, the files in which Linux describes a process's cgroup."""
    contents = {"proc/self/cgroup": membership}
    contents |= {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2**28, "job/step/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 2**28}),
    ],
)
def test_a_cgroups_memory_limit_counts(tmp_path, membership, files):
    assert usable_memory(tmp_path / "elsewhere") > 2**28
    write_cgroup(tmp_path, membership, files)
    assert usable_memory(tmp_path) == 2**28


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": 300, "cpu/job/cpu.cfs_period_us": 100}),
    ],
)
def test_a_cgroups_cpu_quota_counts(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert usable_cpus(tmp_path / "elsewhere") == 64
    write_cgroup(tmp_path, membership, files)
    assert usable_cpus(tmp_path) == 3


@pytest.mark.parametrize(("memory", "wanted"), [(2**28, 1), (2**32, 8), (2**40, 64)])
def test_a_machine_with_little_memory_uses_fewer_threads(monkeypatch, memory, wanted):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "usable_cpus", lambda: 64)
    monkeypatch.setattr(threads, "usable_memory", lambda: memory)
    assert threads.thread_count() == wanted
