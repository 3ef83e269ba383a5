"""How much memory is free, and spilling to disk what does not fit."""

import os
import resource
import sys
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.limits import usable_memory
from hybridnet_cli.runtime.progress import details
from hybridnet_cli.runtime.threads import thread_count

MARGIN, MARGIN_PER_THREAD = 2**26, 2**26  # For batches in flight, and code not yet loaded.
LEAST_FREE = 2**24


def _in_use() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def free_memory(limit: int | None, reserved: int = 0) -> int:
    """The bytes under `limit` that are left for rows, after setting `reserved` aside."""
    limit = limit or usable_memory()
    needed = _in_use() + reserved + MARGIN + MARGIN_PER_THREAD * thread_count()
    if limit < needed + LEAST_FREE:
        raise HybridNetError(
            f"this needs at least {(needed + LEAST_FREE) / 2**20:.0f}M of memory and has "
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


class Spool:
    """An array that is filled in order: in memory up to `capacity` items, and then on disk.

    The disk part is a nameless file in TMPDIR. Unlike a memory map, it keeps no pages in this
    process. `in_memory` has `spare` more items at its end, for the caller to read items into.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: Any, spare: int = 0) -> None:
        self.in_memory, self.capacity = np.empty((capacity + spare, *shape), dtype), capacity
        self.length = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        details.info(f"the rows exceed the memory, so some go to a file in {tempfile.gettempdir()}")
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.raw.close)
        return file

    @property
    def spilled(self) -> bool:
        return self.length > self.capacity

    def append(self, items: Array) -> None:
        target = self.in_memory[: self.capacity][self.length : self.length + len(items)]
        target[:] = items[: len(target)]
        self.length += len(items)
        if self.spilled:
            try:
                self._file.write(np.ascontiguousarray(items[len(target) :]).data)
                self._file.flush()
            except OSError as error:
                raise HybridNetError(
                    f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR, or raise --memory"
                ) from None

    def read(self, start: int, out: Array) -> None:
        """Fill `out` with the items from `start` on."""
        near = min(len(out), max(0, self.capacity - start))
        out[:near] = self.in_memory[start : start + near]
        if near < len(out):
            offset = (start + near - self.capacity) * out.strides[0]
            os.preadv(self._file.fileno(), [out[near:].data], offset)

    def __getitem__(self, places: Array) -> Array:
        if not self.spilled:
            return self.in_memory[places]
        out = np.empty((len(places), *self.in_memory.shape[1:]), self.in_memory.dtype)
        for number, place in enumerate(places.tolist()):
            self.read(place, out[number : number + 1])
        return out
