"""The cache of compiled kernels, and what a process needs before it can run one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hybridnet_cli.kernels import deflate
from tests.support import RELEASED, ROOT, needs_posix

USE_A_KERNEL = """
import logging, numpy, sys
from hybridnet_cli.kernels.moments import _window_sums
logging.basicConfig(level="INFO")
images = numpy.ones((4, 9), "f4")  # four flat images of 3x3
images.flags.writeable = sys.argv[1] == "writable"  # To numba, these are two types.
zero, sums = numpy.zeros(1, "i8"), numpy.empty(1)
_window_sums(images, 3, zero, zero, (2, 2), numpy.empty(10), sums)
assert sums[0] == 16
"""


@pytest.fixture
def kernels():
    """The folder of the kernels, in a copy of the package that has no cache."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "hybridnet_cli", Path("hybridnet_cli"), ignore=ignored)
    return package / "kernels"


def run_together(*kinds):
    """Start a process for each kind of array at once, and return all that they log."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(Path("home").resolve())}
    command = [sys.executable, "-c", USE_A_KERNEL]
    processes = [
        subprocess.Popen([*command, kind], env=variables, stderr=subprocess.PIPE) for kind in kinds
    ]
    log = b"".join(process.communicate()[1] for process in processes)
    assert not any(process.returncode for process in processes), log
    return log


@pytest.mark.slow
def test_jobs_that_start_together_leave_code_that_is_used_only_while_it_is_valid(kernels):
    assert b"preparing for this processor" in run_together("writable", "writable", "read-only")
    assert len(list(kernels.glob("__pycache__/*.nbi"))) == 2  # No types share an index.
    assert run_together("writable", "read-only") == b""

    with open(kernels / "simd.py", "a") as file:
        file.write("# A change to any of the kernels' files makes the cache stale.\n")
    assert b"preparing for this processor" in run_together("writable")

    for path in kernels.glob("__pycache__/*.nbc"):
        path.write_bytes(path.read_bytes()[:-100])
    assert b"NUMBA_CACHE_DIR" in run_together("writable")


@needs_posix
def test_kernels_run_where_neither_install_nor_home_can_be_written(kernels):
    for blocked in (kernels / "__pycache__", Path("home")):
        blocked.touch()  # A file in a folder's place stops even root.
    assert b"NUMBA_CACHE_DIR" in run_together("writable")


def test_an_array_with_gaps_is_refused():
    rows = np.ones((2, 200), np.uint8)
    with pytest.raises(ValueError, match="C-contiguous"):
        deflate.deflate(rows[:, ::2], deflate.fit_code(rows))


def test_info_does_not_import_numba():
    code = "import sys, hybridnet_cli; hybridnet_cli.info(sys.argv[1]); print(*sys.modules)"
    model = RELEASED / "v2/svm.h5"
    assert b"numba" not in subprocess.check_output([sys.executable, "-c", code, model]).split()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_the_affinity():
    code = "from hybridnet_cli.runtime.threads import thread_count; print(thread_count())"
    one_cpu = {min(os.sched_getaffinity(0))}
    output = subprocess.check_output(
        [sys.executable, "-c", code], preexec_fn=lambda: os.sched_setaffinity(0, one_cpu)
    )
    assert output == b"1\n"
