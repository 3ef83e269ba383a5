"""A write that fails gives one line and status 1, keeps the old output and leaves no litter."""

import os
import subprocess
import sys

import pytest

from tests.support import COMMAND, needs_posix

# In a process of its own, because the limit on file size is the whole process's.
EVERY_WRITER = """
import logging, resource, signal, sys
from pathlib import Path
import hybridnet_cli as api

folder, filters, store, model = sys.argv[1:]
small = dict(num_filters="3,4", patch=3, block=6)
writers = {
    "t.toml": lambda out: api.tune(folder, out, effort=1, augment="none", force=True),
    "f.h5": lambda out: api.learn_filters(folder, out, force=True, **small),
    "e.h5": lambda out: api.train_encoder(folder, out, net="pixels", force=True),
    "s.h5": lambda out: api.extract(folder, filters, out, force=True, threads=1),
    "j.h5": lambda out: api.merge(store, out, force=True),
    "m.h5": lambda out: api.train_knn(store, out, force=True),
    "p.h5": lambda out: api.classify(store, model, out, force=True),
    "p.csv": lambda out: api.classify(store, model, out, force=True),
    "d.npy": lambda out: api.dump(store, out, force=True),
    "f.pdf": lambda out: api.plot("confusion", "p.h5", out, groups="none", force=True),
    "r.html": lambda out: api.evaluate("p.h5", report=out, groups="none", force=True),
}
logging.getLogger("hybridnet").addHandler(logging.NullHandler())  # Notes are no litter.
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for name, write in writers.items():
    write(name)
    content = Path(name).read_bytes()
    listing = sorted(Path().rglob("*"))
    shares = [n / 12 for n in range(12)] if name.endswith(".h5") else [0.5]
    for size in (int(share * len(content)) for share in shares):
        for out in name, f"new/folder/{name}":
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            try:
                write(out)
                sys.exit(f"{out} was written within {size} bytes")
            except api.HybridNetError as error:
                assert str(error) == f"{out}: it cannot be written: File too large", error
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            assert Path(name).read_bytes() == content
            assert sorted(Path().rglob("*")) == listing
"""


@pytest.mark.slow
@needs_posix
def test_every_writer_at_many_sizes(made):
    inputs = made.folder, made.filters, made.store, made.model
    command = [sys.executable, "-c", EVERY_WRITER, *inputs]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "cause"), [(">/dev/full", "No space"), (">&-", "Bad file")]
)
@needs_posix
def test_a_failed_write_to_standard_output_gives_one_line(made, redirection, cause):
    command = ["bash", "-c", f'"$@" {redirection}', "-", *COMMAND, "dump", made.store]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert f"standard output: it cannot be written: {cause}" in done.stderr
