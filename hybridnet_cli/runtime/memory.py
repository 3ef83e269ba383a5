"""This module says how much memory is free, and spills to disk what does not fit."""

import tempfile
from functools import cached_property
from typing import Any

import numpy as np
import psutil

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, bytes_of
from hybridnet_cli.runtime.limits import usable_memory
from hybridnet_cli.runtime.progress import details
from hybridnet_cli.runtime.shared_file import SharedFile
from hybridnet_cli.runtime.threads import thread_count

# These bytes are kept free for batches in flight, and for code that is not yet loaded. Wider
# margins are safer, but send features to disk sooner.
MARGIN = 2**26
MARGIN_PER_THREAD = 2**26
# A job is refused if it would have fewer bytes than this for its features.
MIN_FREE = 2**24


def free_memory(limit: int | None, reserved: int = 0) -> int:
    """Return the bytes under `limit` that are left for features, after setting `reserved` aside."""
    limit = limit or usable_memory()
    in_use = psutil.Process().memory_info().rss
    needed = in_use + reserved + MARGIN + MARGIN_PER_THREAD * thread_count()
    if limit < needed + MIN_FREE:
        raise HybridNetError(
            f"this job needs at least {(needed + MIN_FREE) / 2**20:.0f}M of memory, but has "
            f"{limit / 2**20:.0f}M; raise --memory, or lower --threads"
        )
    return limit - needed


def require_memory(size: int, what: str, advice: str) -> None:
    """Refuse something of `size` bytes if it could not fit even in all the memory."""
    if size > usable_memory():
        raise HybridNetError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, but there is only "
            f"{usable_memory() / 2**30:,.1f} GiB; {advice}"
        )


class Spool:
    """An array that is filled in order: in memory up to `capacity` items, and then on disk.

    The part on disk is a nameless file in TMPDIR. Unlike a memory map, it keeps no pages in this
    process. `in_memory` has room for `spare` more items at its end, for the caller to read into.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: Any, spare: int = 0) -> None:
        self.in_memory = np.empty((capacity + spare, *shape), dtype)
        self.capacity = capacity
        self.length = 0

    @cached_property
    def _file(self) -> SharedFile:
        folder = tempfile.gettempdir()
        details.info(f"the features do not all fit in memory, so some go to a file in {folder}")
        with tempfile.TemporaryFile() as file:
            return SharedFile(file.fileno(), "r+b")

    @property
    def spilled(self) -> bool:
        """Whether some of the items are on disk."""
        return self.length > self.capacity

    def append(self, items: Array) -> None:
        """Add items at the end. They are converted to the spool's type."""
        room = max(0, self.capacity - self.length)
        count_in_memory = min(len(items), room)
        self.in_memory[self.length : self.length + count_in_memory] = items[:count_in_memory]
        self.length += len(items)
        if not self.spilled:
            return

        spilled = np.ascontiguousarray(items[count_in_memory:], self.in_memory.dtype)
        try:
            self._file.append(bytes_of(spilled))
        except OSError as error:
            raise HybridNetError(
                f"{tempfile.gettempdir()}: a temporary file cannot be written there "
                f"({error.strerror}); set TMPDIR to another folder, or raise --memory"
            ) from None

    def read(self, start: int, out: Array) -> None:
        """Fill `out` with the items from `start` on."""
        count_in_memory = min(len(out), max(0, self.capacity - start))
        out[:count_in_memory] = self.in_memory[start : start + count_in_memory]
        if count_in_memory < len(out):
            item_bytes = out.strides[0]
            offset = (start + count_in_memory - self.capacity) * item_bytes
            self._file.read_into(bytes_of(out[count_in_memory:]), offset)

    def __getitem__(self, indices: Array) -> Array:
        if not self.spilled:
            return self.in_memory[indices]
        out = np.empty((len(indices), *self.in_memory.shape[1:]), self.in_memory.dtype)
        for position, index in enumerate(indices.tolist()):
            self.read(index, out[position : position + 1])
        return out
