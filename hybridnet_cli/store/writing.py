"""Writing our HDF5 files, so that a full disk or a signal is an ordinary error.

HDF5 does not recover from a write that fails: it may crash the process when the file is closed.
So it writes through `_Sink`, which never reports a failure to it. And signals are held back while
a file is open, because their handlers would raise exceptions inside the sink or skip the closing.
"""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.signals import HeldSignals, holding_signals
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.atomic import atomically

ROWS_AT_ONCE = 256
WAITING_BYTES = 2**24


@dataclass(frozen=True)
class EncodedRows:
    """The content of /features: one compressed chunk a row."""

    count: int
    layout: Layout
    chunks: Iterable[bytes]


Content: TypeAlias = Array | Sequence[str] | Parameters | bytes  # Bytes get no checksum.


def write_file(
    path: Path,
    header: files.Header,
    contents: Mapping[str, Content | None],
    rows: EncodedRows | None = None,
) -> None:
    """Write the contents that are not None, by name. `path` appears only once it is whole."""
    durable = header.kind != "part"  # A part is soon deleted, and a damaged one is computed anew.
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
            if rows:
                _add_rows(file, rows, sink, signals)
        sink.drain_or_raise()
    if header.kind not in ("part", "checkpoint"):  # Those go once their output is whole.
        files.expect(path, header.fingerprint)


def label_contents(names: Iterable[str], table: str = "classes") -> dict[str, Content]:
    """/labels as indexes into a table of classes, unless no label is known."""
    codes, classes = encode_labels(names)
    return {"labels": codes, table: classes} if classes else {}


def _add(file: Any, name: str, content: Content) -> None:
    if isinstance(content, Parameters):
        file.create_group(name).attrs.update(
            settings=fingerprints.canonical(content.settings),
            fingerprint=fingerprints.of_parameters(content),
        )
        for key, array in content.arrays.items():
            _add(file, f"{name}/{key}", array)
    elif isinstance(content, bytes):
        file.create_dataset(name, data=np.frombuffer(content, np.uint8))
    elif isinstance(content, np.ndarray):
        checked = content.ndim > 0 and content.size > 0
        rows = max(1, min(len(content), 2**20 // content[0].nbytes)) if checked else 0
        shape = (rows, *content.shape[1:]) if checked else None
        file.create_dataset(name, data=content, chunks=shape, fletcher32=checked)
    else:
        dataset = file.create_dataset(name, (len(content),), h5py.string_dtype())
        for batch in batches(len(content), files.STRINGS_AT_ONCE):
            dataset[batch] = np.array(content[batch], object)
        dataset.attrs["crc32"] = files.checksum(content)


def _add_rows(file: Any, rows: EncodedRows, sink: "_Sink", signals: HeldSignals) -> None:
    features = chunks.create_features(file, rows.count, rows.layout).id
    numbered = zip(range(rows.count), rows.chunks, strict=True)
    while True:
        sink.drain_or_raise()
        with signals.released():  # Rows are computed as they are asked for, which takes long.
            batch = list(islice(numbered, ROWS_AT_ONCE))
        if not batch:
            return
        for row, chunk in batch:
            features.write_direct_chunk((row, 0), chunk)


class _Sink(io.FileIO):
    """A new file that gathers small writes, and keeps its first failure in `error`.

    What has not been written stays in memory, where HDF5 can still read it.
    """

    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, "x+")
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytearray]] = []
        self._at, self._end, self._waiting, self._durable = 0, 0, 0, durable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._end)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def write(self, data: Any) -> int:
        start, run = self._unwritten[-1] if self._unwritten else (-1, bytearray())
        if start + len(run) != self._at:
            self._unwritten.append((self._at, run := bytearray()))
        run += data
        self._at, self._waiting = self._at + len(data), self._waiting + len(data)
        self._end = max(self._end, self._at)
        if self._waiting > WAITING_BYTES:
            self.drain()
        return len(data)

    def drain(self) -> None:
        try:
            for start, run in [] if self.error else self._unwritten:
                done = 0
                while done < len(run):
                    done += os.pwrite(self.fileno(), memoryview(run)[done:], start + done)
                # This sets the disk to work now, which leaves little for the sync to wait for.
                if self._durable and hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(self.fileno(), start, done, os.POSIX_FADV_DONTNEED)
        except OSError as error:
            self.error = error
        if not self.error:
            self._unwritten, self._waiting = [], 0

    def drain_or_raise(self) -> None:
        self.drain()
        if self.error:
            raise self.error

    def readinto(self, buffer: Any) -> int:
        at, out = self.tell(), memoryview(buffer)
        out[:] = os.pread(self.fileno(), len(out), at).ljust(len(out), b"\0")
        for start, data in self._unwritten:
            first, last = max(at, start), min(at + len(out), start + len(data))
            if first < last:
                out[first - at : last - at] = data[first - start : last - start]
        self._at += len(out)
        return len(out)

    def truncate(self, size: int | None = None) -> int:
        self.drain()
        try:
            self._end = super().truncate(size)
            return self._end
        except OSError as error:
            self.error = self.error or error
            return size or 0
