"""How much memory there is, and where rows go that do not fit in it."""

import os
import resource
import sys
import tempfile
import weakref
from pathlib import Path

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.limits import usable_memory
from hybridnet_cli.parallel import thread_count
from hybridnet_cli.progress import log

MARGIN, MARGIN_A_THREAD = 2**26, 2**26  # For batches in flight, and code not yet loaded.
LEAST_ROOM = 2**24


def _in_use() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def room(limit: int | None, reserved: int = 0) -> int:
    """The bytes left for rows, once `reserved` more have gone to other things."""
    limit = limit or usable_memory()
    needed = _in_use() + reserved + MARGIN + MARGIN_A_THREAD * thread_count()
    if limit < needed + LEAST_ROOM:
        raise HybridNetError(
            f"this needs at least {(needed + LEAST_ROOM) / 2**20:.0f}M of memory and has "
            f"{limit / 2**20:.0f}M; raise --memory, or lower --threads"
        )
    return limit - needed


def require_memory(size: int, what: str, advice: str) -> None:
    """Refuse at once what could not fit even if it had all the memory."""
    if size > usable_memory():
        raise HybridNetError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the memory is "
            f"{usable_memory() / 2**30:,.1f} GiB; {advice}"
        )


class Scratch:
    """A nameless file in TMPDIR. Unlike a memory map, it keeps no pages in this process."""

    def __init__(self) -> None:
        log.info(f"the rows exceed the memory, so some go to a file in {tempfile.gettempdir()}")
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.raw.close)

    def append(self, array: Array) -> None:
        try:
            self.file.write(np.ascontiguousarray(array).data)
            self.file.flush()
        except OSError as error:
            raise HybridNetError(
                f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR, or raise --memory"
            ) from None

    def read(self, start: int, out: Array) -> None:
        """Fill `out` from the file's element `start` on."""
        os.preadv(self.file.fileno(), [out.data], start * out.itemsize)


class Table:
    """float32 rows, appended in order: in memory as far as `room` bytes go, and then on disk."""

    def __init__(self, count: int, width: int, room: int) -> None:
        self.near = np.empty((min(count, room // (4 * width)), width), np.float32)
        self.far = Scratch() if len(self.near) < count else None
        self.filled = 0

    def append(self, rows: Array) -> None:
        target = self.near[self.filled : self.filled + len(rows)]
        target[:] = rows[: len(target)]
        if self.far:
            self.far.append(rows[len(target) :])
        self.filled += len(rows)

    def __getitem__(self, rows: Array) -> Array:
        if not self.far:
            return self.near[rows]
        kept, width = self.near.shape
        out = np.empty((len(rows), width), np.float32)
        for target, row in zip(out, rows.tolist(), strict=True):
            if row < kept:
                target[:] = self.near[row]
            else:
                self.far.read((row - kept) * width, target)
        return out
