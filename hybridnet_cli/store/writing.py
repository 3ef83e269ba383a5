"""This module writes our HDF5 files in such a way that a full disk or a signal is a plain error.

HDF5 does not recover from a write that fails: it may crash the process when the file is closed.
So it writes through `_Sink`, which never reports a failure to it. And signals are held back while
a file is open, because their handlers would raise exceptions inside the sink or skip the closing.
"""

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import h5py
import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.signals import HeldSignals, holding_signals
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.atomic import atomically

# Writes are gathered up to this size. A larger buffer means fewer system calls, and more memory.
MAX_BUFFERED_BYTES = 2**24
# An array is stored in chunks of about this size, each with a checksum.
ARRAY_CHUNK_BYTES = 2**20


class WrittenChunk(NamedTuple):
    """One image's compressed features, and where they lie in the file that is being written."""

    content: bytes
    offset: int


# This is called with the path of the unfinished file, and the chunks that have just reached it.
ChunkListener: TypeAlias = Callable[[Path, list[WrittenChunk]], None]


@dataclass(frozen=True)
class CompressedFeatures:
    """The content of /features, as one compressed chunk for each image."""

    count: int
    layout: Layout
    batches: Iterable[list[bytes]]
    on_written: ChunkListener | None = None


Content: TypeAlias = Array | Sequence[str] | Parameters


def write_file(
    path: Path,
    header: files.Header,
    contents: Mapping[str, Content | None],
    features: CompressedFeatures | None = None,
) -> None:
    """Write each content that is not None under its name. `path` appears only once it is whole."""
    durable = header.kind != "part"  # A part is soon deleted, and a damaged one is computed again.
    with (
        holding_signals() as signals,
        atomically(path, durable) as draft,
        _Sink(draft, durable) as sink,
    ):
        with h5py.File(sink, "w") as file:
            file.attrs.update(header.attributes())
            for name, content in contents.items():
                if content is not None:
                    _add(file, name, content)
                sink.drain_or_raise()
                signals.handle_waiting()
            if features:
                _add_features(file, features, sink, signals)
        sink.drain_or_raise()

    # Parts and checkpoints are deleted once their output is complete, so no job relies on them.
    if header.kind not in ("part", "checkpoint"):
        files.expect(path, header.fingerprint)


def label_contents(names: Iterable[str], table: str = "classes") -> dict[str, Content]:
    """Return /labels as indices into a table of classes, or nothing if no image has a label."""
    class_indices, classes = encode_labels(names)
    return {"labels": class_indices, table: classes} if classes else {}


def _add(file: Any, name: str, content: Content) -> None:
    if isinstance(content, Parameters):
        _add_parameters(file, name, content)
    elif isinstance(content, np.ndarray):
        _add_array(file, name, content)
    else:
        _add_strings(file, name, content)


def _add_parameters(file: Any, name: str, parameters: Parameters) -> None:
    file.create_group(name).attrs.update(
        settings=fingerprints.canonical(parameters.settings),
        fingerprint=fingerprints.of_parameters(parameters),
    )
    for key, array in parameters.arrays.items():
        _add(file, f"{name}/{key}", array)


def _add_array(file: Any, name: str, array: Array) -> None:
    if array.ndim == 0 or array.size == 0:  # These cannot have chunks, and so have no checksum.
        file.create_dataset(name, data=array)
        return
    # A chunk takes its full size on the disk, so the rows are shared evenly among the chunks.
    chunk_count = ceil(array.nbytes / ARRAY_CHUNK_BYTES)
    rows_per_chunk = ceil(len(array) / chunk_count)
    chunk_shape = (rows_per_chunk, *array.shape[1:])
    file.create_dataset(name, data=array, chunks=chunk_shape, fletcher32=True)


def _add_strings(file: Any, name: str, strings: Sequence[str]) -> None:
    dataset = file.create_dataset(name, (len(strings),), h5py.string_dtype())
    for batch in batches(len(strings), files.STRINGS_AT_ONCE):
        dataset[batch] = np.array(strings[batch], object)
    dataset.attrs["crc32"] = files.checksum(strings)


def _add_features(
    file: Any, features: CompressedFeatures, sink: "_Sink", signals: HeldSignals
) -> None:
    dataset = chunks.create_features(file, features.count, features.layout).id
    remaining_batches = iter(features.batches)
    row = 0
    while True:
        with signals.released():  # Features are computed as they are asked for, which takes long.
            batch = next(remaining_batches, None)
        if batch is None:
            break

        written = []
        for chunk in batch:
            dataset.write_direct_chunk((row, 0), chunk)
            # This holds as long as HDF5 writes a chunk at once and in one piece. If it did not, a
            # part's checksums would fail, and a resumed job would compute the row again.
            written.append(WrittenChunk(chunk, sink.last_offsets.get(len(chunk), 0)))
            row += 1
        sink.drain_or_raise()
        if features.on_written:
            features.on_written(Path(sink.name), written)
    assert row == features.count, "a store needs one row for each image"


class _Sink(io.FileIO):
    """A new file that gathers small writes, and keeps its first failure in `error`.

    What has not been written stays in memory, where HDF5 can still read it.
    """

    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, "x+")
        self.error: OSError | None = None
        self.last_offsets: dict[int, int] = {}  # by size, where the last write of that size went
        self._durable = durable
        self._position = 0
        self._size = 0
        self._buffers: list[tuple[int, bytearray]] = []  # each with its offset in the file
        self._buffered_bytes = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        self.last_offsets[len(data)] = self._position
        self._buffer_at_position().extend(data)
        self._position += len(data)
        self._size = max(self._size, self._position)
        self._buffered_bytes += len(data)
        if self._buffered_bytes > MAX_BUFFERED_BYTES:
            self.drain()
        return len(data)

    def _buffer_at_position(self) -> bytearray:
        """Return the last buffer if it ends at the current position, or else start a new one."""
        if self._buffers:
            offset, buffer = self._buffers[-1]
            if offset + len(buffer) == self._position:
                return buffer
        buffer = bytearray()
        self._buffers.append((self._position, buffer))
        return buffer

    def drain(self) -> None:
        """Write the buffers to the disk. A failure is kept in `error`, and ends all writing."""
        if self.error:
            return
        try:
            for offset, buffer in self._buffers:
                self._write_to_disk(offset, buffer)
        except OSError as error:
            self.error = error
            return
        self._buffers = []
        self._buffered_bytes = 0

    def _write_to_disk(self, offset: int, buffer: bytearray) -> None:
        super().seek(offset)
        written = 0
        while written < len(buffer):
            written += super().write(memoryview(buffer)[written:])
        # This sets the disk to work now, which leaves little for the sync to wait for.
        if self._durable and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), offset, written, os.POSIX_FADV_DONTNEED)

    def drain_or_raise(self) -> None:
        """Write the buffers to the disk, and raise the first failure if there has been one."""
        self.drain()
        if self.error:
            raise self.error

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer)
        start = self._position
        stop = start + len(out)
        super().seek(start)
        out[:] = super().read(len(out)).ljust(len(out), b"\0")

        # What is still in the buffers is newer than what is on the disk.
        for offset, data in self._buffers:
            first = max(start, offset)
            last = min(stop, offset + len(data))
            if first < last:
                out[first - start : last - start] = data[first - offset : last - offset]
        self._position = stop
        return len(out)

    def truncate(self, size: int | None = None) -> int:
        self.drain()
        try:
            self._size = super().truncate(size)
            return self._size
        except OSError as error:
            self.error = self.error or error
            return size or 0
