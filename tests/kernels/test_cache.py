import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

USE_A_KERNEL = """
import logging, numpy, sys
from hybridnet_cli.kernels.moments import patch_moments
logging.basicConfig(level="INFO")
assert patch_moments(numpy.ones((1, 1, 3, 3), "f4"), (2, 2))[2][0, 0] == 4
print("numba" * ("numba" in sys.modules), end="", file=sys.stderr)
"""


def test_jobs_start_together_where_neither_install_nor_home_can_be_written(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "hybridnet_cli", Path("hybridnet_cli"), ignore=ignored)
    for blocked in (package / "kernels/__pycache__", Path("home")):
        blocked.touch()  # A file in a folder's place stops even root.
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path),
    }

    def jobs(count):
        command = [sys.executable, "-c", USE_A_KERNEL]
        started = [
            subprocess.Popen(command, env=variables, stderr=subprocess.PIPE) for _ in range(count)
        ]
        said = b"".join(job.communicate()[1] for job in started)
        assert not any(job.returncode for job in started), said
        return said

    assert b"compiling" in jobs(3)
    assert jobs(1) == b""
    with open(package / "kernels/vectors.py", "a") as file:
        file.write("# Any change to a kernel's source makes the cache stale.\n")
    assert b"compiling" in jobs(1)
    for path in tmp_path.glob("hybridnet-kernels-*/*"):
        path.write_bytes(path.read_bytes()[:-100])
    assert b"compiling" in jobs(1)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_the_affinity():
    code = "from hybridnet_cli.runtime.threads import thread_count; print(thread_count())"
    one = {min(os.sched_getaffinity(0))}
    said = subprocess.check_output(
        [sys.executable, "-c", code], preexec_fn=lambda: os.sched_setaffinity(0, one)
    )
    assert said == b"1\n"
