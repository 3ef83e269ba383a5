"""This source reads a stack, which is one array of many images, in memory or in a file."""

from collections.abc import Iterator, Sequence
from copy import copy
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from hybridnet_cli.data.codecs.checks import require_finite
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.sources.arrangement import MAX_INFERRED_CHANNELS, Arrange, arrangement
from hybridnet_cli.data.sources.base import Source, digest
from hybridnet_cli.data.sources.unpacking import Stream
from hybridnet_cli.data.tables.names import labels_from_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import BATCH_BYTES, Array, batch_size_within, batches, bytes_of
from hybridnet_cli.runtime.shared_file import SharedFile
from hybridnet_cli.settings.fields import Size, show_size
from hybridnet_cli.settings.sources import SourceSettings

# An HDF5 data set also serves, as does anything else that can be indexed along its first axis.
Stack: TypeAlias = "Array | FileStack"


class FileStack:
    """A C-ordered array that starts at a file's current position, and is read on demand.

    Unlike a memory map, it keeps no pages of the file in the process's memory.
    """

    def __init__(self, name: Path, file: Stream, shape: tuple[int, ...], dtype: Any) -> None:
        self.name = name
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._offset = file.tell()
        self._file = SharedFile(file.fileno())

        status = self._file.status()
        self._modified = status.st_mtime_ns
        promised_bytes = prod(shape) * self.dtype.itemsize
        actual_bytes = status.st_size - self._offset
        if actual_bytes < promised_bytes:
            raise HybridNetError(
                f"{name}: the file is truncated: its header promises {promised_bytes:,} bytes of "
                f"data, but only {actual_bytes:,} follow; copy or download it again"
            )
        self.extra_bytes = actual_bytes - promised_bytes

    def __getitem__(self, indices: Array) -> Array:
        """Read these entries of the first axis, with one read for each run of consecutive ones."""
        out = np.empty((len(indices), *self.shape[1:]), self.dtype)
        entry_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        run_starts = np.flatnonzero(np.diff(indices) != 1) + 1
        filled = 0
        for run in np.split(indices, run_starts):
            target = out[filled : filled + len(run)]
            offset = self._offset + int(run[0]) * entry_bytes
            try:
                self._file.read_into(bytes_of(target), offset)
            except EOFError:
                raise HybridNetError(
                    f"{self.name}: the file shrank while it was being read; try again"
                ) from None
            filled += len(run)

        if self._file.status().st_mtime_ns != self._modified:
            raise HybridNetError(f"{self.name}: it changed while it was in use; try again")
        return out


def require_image_size(name: Path, shape: tuple[int, ...], settings: SourceSettings) -> None:
    """Refuse a stack, from its shape alone, if its images must exceed --max-pixels."""
    if len(shape) == 3:
        channels = 1
    elif len(shape) == 4:
        channels = min(shape[1:])
    else:
        channels = MAX_INFERRED_CHANNELS
    if prod(shape[1:]) > settings.max_pixels * channels:
        raise _too_large_error(name, shape[1:], settings.max_pixels)


def _too_large_error(name: object, size: tuple[int, ...], max_pixels: int) -> HybridNetError:
    return HybridNetError(f"{name}: images of {show_size(size)} exceed --max-pixels {max_pixels:,}")


def read_all(stack: Stack) -> Array:
    """Read a whole stack as one array."""
    if not isinstance(stack, FileStack):
        return stack[()]
    if prod(stack.shape) == 0:
        return np.empty(0)
    return stack[np.arange(stack.shape[0])]


def fits_uint8(values: Array) -> bool:
    """Return whether all values are whole numbers from 0 to 255.

    Such values are taken for 8-bit pixels that have lost their dtype.
    """
    return bool(((values >= 0) & (values <= 255) & (values == np.rint(values))).all())


class StackSource(Source):
    """A source whose images lie along the first axis of one array.

    `arrange` takes a batch from the stack to N×H×W×C. By default it follows from the shape.
    """

    def __init__(
        self,
        name: str,
        stack: Stack,
        labels: Array | None,
        settings: SourceSettings,
        arrange: Arrange | None = None,
    ) -> None:
        if stack.dtype.kind not in "buif":
            raise HybridNetError(f"{name}: pixels must be numbers, not of type {stack.dtype}")
        self.name = name
        self._id_prefix = as_text(name)
        self.stack = stack
        self.arrange = arrange or arrangement(name, stack.shape, settings)

        empty_batch = np.empty((0, *stack.shape[1:]), stack.dtype)
        size = self.arrange(empty_batch).shape[1:3]
        if prod(size) > settings.max_pixels:
            raise _too_large_error(name, size, settings.max_pixels)

        count = stack.shape[0]
        self.numbers: Sequence[int] = range(count)  # the number in each image's id
        self.labels = labels_from_array(name, np.full(count, "") if labels is None else labels)
        if len(self.labels) != count:
            raise HybridNetError(f"{name}: it has {count:,} images but {len(self.labels):,} labels")

    def id(self, index: int) -> str:
        return f"{self._id_prefix}:{self.numbers[index]}"

    def read(self, indices: Array, size: Size, plane: str) -> Iterator[Array]:
        for batch, images in self._read_batches(indices):
            yield require_finite(images, map(self.id, batch))

    def digests(self, indices: Array) -> list[bytes]:
        hashes = []
        for _, images in self._read_batches(indices):
            prefix = f"{images.dtype.str}{images.shape[1:]}".encode()
            hashes += [digest(image.data, prefix) for image in np.ascontiguousarray(images)]
        return hashes

    def detached(self, indices: Array) -> "StackSource":
        subset = copy(self)
        subset.stack = np.concatenate([images for _, images in self._read_batches(indices)])
        subset.arrange = np.asarray  # These images are already arranged.
        subset.numbers = [self.numbers[index] for index in indices]
        subset.labels = self.labels[indices]
        subset.columns = Columns()
        return subset

    def _read_batches(self, indices: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the indices and the images N×H×W×C of one batch after another."""
        image_bytes = prod(self.stack.shape[1:]) * self.stack.dtype.itemsize
        batch_size = batch_size_within(BATCH_BYTES, image_bytes, len(indices))
        for batch in batches(len(indices), batch_size):
            # h5py needs indices that are sorted and distinct.
            distinct, inverse = np.unique(indices[batch], return_inverse=True)
            try:
                yield indices[batch], self.arrange(self.stack[distinct][inverse])
            except OSError as error:
                raise HybridNetError(f"{self.name}: it cannot be read ({error})") from None
