"""Sources whose images are the rows of one array, in memory or in a file."""

import errno
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from hybridnet_cli.data.codecs.checks import require_finite
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.sources.arrangement import MOST_CHANNELS, Arrange, arrangement
from hybridnet_cli.data.sources.base import Source, digest
from hybridnet_cli.data.tables.names import labels_of_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import BATCH_BYTES, Array, batches, rows_within
from hybridnet_cli.settings.fields import Size, show_size
from hybridnet_cli.settings.sources import SourceSettings

Stream: TypeAlias = IO[bytes] | BufferedIOBase
Stack: TypeAlias = "Array | FileStack"  # or an HDF5 data set: anything that gives rows on demand


class FileStack:
    """A C-ordered array from a file's present position. Unlike a memory map, it holds no pages."""

    def __init__(self, name: Path, file: Stream, shape: tuple[int, ...], dtype: Any) -> None:
        self.name, self.offset, self.shape, self.dtype = name, file.tell(), shape, np.dtype(dtype)
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        promised = prod(shape) * self.dtype.itemsize
        self.spare = os.fstat(self.descriptor).st_size - self.offset - promised
        self._modified = os.fstat(self.descriptor).st_mtime_ns
        if self.spare < 0:
            raise HybridNetError(
                f"{name}: the file is truncated: its header promises {promised:,} bytes of data, "
                f"and {promised + self.spare:,} follow; copy or download it again"
            )

    def __getitem__(self, rows: Array) -> Array:
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        size = prod(self.shape[1:]) * self.dtype.itemsize
        start = 0
        for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
            target = out[start : start + len(run)]
            at = self.offset + int(run[0]) * size
            if os.preadv(self.descriptor, [target.data], at) < target.nbytes:
                raise HybridNetError(f"{self.name}: the file shrank while it was being read")
            start += len(run)
        if os.fstat(self.descriptor).st_mtime_ns != self._modified:
            raise HybridNetError(f"{self.name}: it changed while it was in use; try again")
        return out


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A nameless file in TMPDIR. A lack of room is blamed on that folder, not on the input."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise HybridNetError(
            f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a place with room"
        ) from None


@contextmanager
def unpacked(name: Path, stream: Stream, size: int) -> Iterator[IO[bytes]]:
    """The rest of a compressed stream, `size` bytes by its header, in a file to read at will."""
    if size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise HybridNetError(
            f"{name}: it would unpack to {size:,} bytes, and {tempfile.gettempdir()} has room for "
            f"{free:,}; set TMPDIR to a place with room"
        )
    with scratch_file() as file:
        while piece := stream.read(min(BATCH_BYTES, size - file.tell())):
            file.write(piece)
        if stream.read(1):
            raise HybridNetError(f"{name}: it is damaged: it has more bytes than its header says")
        file.seek(0)
        yield file


def require_image_size(name: Path, shape: tuple[int, ...], settings: SourceSettings) -> None:
    """Refuse, from its header alone, a stack whose images must exceed --max-pixels."""
    channels = {3: 1, 4: min(shape[1:], default=1)}.get(len(shape), MOST_CHANNELS)
    if prod(shape[1:]) > settings.max_pixels * channels:
        raise _too_large(name, shape[1:], settings)


def _too_large(name: object, size: tuple[int, ...], settings: SourceSettings) -> HybridNetError:
    most = settings.max_pixels
    return HybridNetError(f"{name}: images of {show_size(size)} exceed --max-pixels {most:,}")


def whole_stack(stack: Stack) -> Array:
    if not isinstance(stack, FileStack):
        return stack[()]
    return stack[np.arange(stack.shape[0])] if prod(stack.shape) else np.empty(0)


def is_bytes(values: Array) -> bool:
    """Whether all are whole numbers from 0 to 255: 8-bit pixels that have lost their type."""
    return bool(((values >= 0) & (values <= 255) & (values == np.rint(values))).all())


class StackSource(Source):
    def __init__(
        self,
        name: str,
        stack: Stack,
        labels: Array | None,
        settings: SourceSettings,
        arrange: Arrange | None = None,
    ) -> None:
        """`arrange` takes rows of the stack to N×H×W×C; by default it goes by their shape."""
        if stack.dtype.kind not in "buif":
            raise HybridNetError(f"{name}: pixels must be numbers, not of type {stack.dtype}")
        self.name, self._text_name, self.stack = name, as_text(name), stack
        self.arrange = arrange or arrangement(name, stack.shape, settings)
        size = self.arrange(np.empty((0, *stack.shape[1:]), stack.dtype)).shape[1:3]
        if prod(size) > settings.max_pixels:
            raise _too_large(name, size, settings)
        count = stack.shape[0]
        self.numbers: Sequence[int] = range(count)  # the rows' numbers in ids
        self.labels = labels_of_array(name, np.full(count, "") if labels is None else labels)
        if len(self.labels) != count:
            raise HybridNetError(f"{name}: it has {count:,} images but {len(self.labels):,} labels")

    def id(self, row: int) -> str:
        return f"{self._text_name}:{self.numbers[row]}"

    def read(self, rows: Array, size: Size, plane: str) -> Iterator[Array]:
        for batch, images in self._stacks(rows):
            yield require_finite(images, map(self.id, batch))

    def digests(self, rows: Array) -> list[bytes]:
        hashes = []
        for _, images in self._stacks(rows):
            kind = f"{images.dtype.str}{images.shape[1:]}".encode()
            hashes += [digest(image.data, kind) for image in np.ascontiguousarray(images)]
        return hashes

    def detached(self, rows: Array) -> "StackSource":
        twin = copy(self)
        twin.columns, twin.numbers = Columns(), [self.numbers[row] for row in rows]
        twin.stack = np.concatenate([images for _, images in self._stacks(rows)])
        twin.arrange, twin.labels = np.asarray, self.labels[rows]
        return twin

    def _stacks(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        row_bytes = prod(self.stack.shape[1:]) * self.stack.dtype.itemsize
        for batch in batches(len(rows), rows_within(BATCH_BYTES, row_bytes, len(rows))):
            rising, places = np.unique(rows[batch], return_inverse=True)  # as h5py wants them
            try:
                yield rows[batch], self.arrange(self.stack[rising][places])
            except OSError as error:
                raise HybridNetError(f"{self.name}: it cannot be read ({error})") from None
