"""A part records some finished rows of a store that is still being written.

It is a small index of the rows, beside a hard link to the unfinished store. The link keeps those
rows on the disk if the job is stopped, so no row has to be written twice.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np
from isal.isal_zlib import crc32

from hybridnet_cli.data import fingerprints
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.writing import WrittenChunk, write_file

ROWS_SUFFIX = ".rows"  # of the file beside a part that holds its rows


class PartWriter:
    """Writes a part to `folder` whenever `size` more rows have reached the store.

    `digests` are those of all the store's images, and `extractor` is a fingerprint.
    """

    def __init__(self, folder: Path, digests: Array, extractor: str, size: int) -> None:
        self._folder = folder
        self._digests = digests
        self._extractor = extractor
        self._size = size
        self._first_row = 0  # of the next part
        self._chunks: list[WrittenChunk] = []  # that are in no part yet

    def record(self, draft: Path, written: list[WrittenChunk]) -> None:
        """Take note of the next rows of the unfinished store, whose path is `draft`."""
        self._chunks += written
        stop_row = self._first_row + len(self._chunks)
        if len(self._chunks) >= self._size and stop_row < len(self._digests):
            with suppress(HybridNetError):  # The store can be finished without this part.
                self._write_part(draft, self._digests[self._first_row : stop_row])
            self._first_row = stop_row
            self._chunks = []

    def _write_part(self, draft: Path, digests: Array) -> None:
        # A job that resumes on the same images replaces each part, which frees the stopped file.
        fingerprint = fingerprints.of_images(digests, (), self._extractor)
        path = self._folder / f"part-{self._first_row}-{fingerprint}.h5"
        starts = np.array(self._keep_rows(draft, path.with_suffix(ROWS_SUFFIX)))
        contents = [chunk.content for chunk in self._chunks]
        index = {
            "digests": digests,
            "starts": starts,
            "ends": starts + list(map(len, contents)),
            "crc32s": np.array(list(map(crc32, contents)), np.uint32),
        }
        header = files.Header("part", {}, {"extractor": self._extractor}, fingerprint)
        write_file(path, header, index)

    def _keep_rows(self, draft: Path, path: Path) -> list[int]:
        """Make a file at `path` that has the waiting rows, and return the offset of each."""
        try:
            self._folder.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            os.link(draft, path)
        except OSError:  # Memory sticks and some network drives have no hard links.
            contents = [chunk.content for chunk in self._chunks]
            write_bytes(path, contents)
            return list(accumulate(map(len, contents[:-1]), initial=0))
        return [chunk.offset for chunk in self._chunks]


class ReusableFeatures:
    """The compressed features that earlier jobs left in old stores, or in the parts in `folder`.

    They are looked up by their image's digest. `extractor` is a fingerprint.
    """

    def __init__(self, folder: Path, stores: list[Path], extractor: str, layout: Layout) -> None:
        self._layout = layout
        self._sources: list[tuple[Path, files.Header]] = []
        keys_by_source = [np.empty(0, "V16")]
        for path in (*stores, *sorted(folder.glob("part-*.h5"))):
            with suppress(HybridNetError), files.open_file(path, "features", "part") as file:
                header = files.read_header(file)
                has_same_extractor = header.parents == {"extractor": extractor}
                if has_same_extractor and files.has_current_algorithms(file):
                    keys_by_source.append(fingerprints.keys(files.read_array(file, "digests")))
                    self._sources.append((path, header))

        # The images of all the sources are numbered in one sequence. Each source has a start in it.
        self._starts = np.cumsum([len(keys) for keys in keys_by_source])
        all_keys = np.concatenate(keys_by_source)
        self._order = np.argsort(all_keys)
        self._sorted_keys = all_keys[self._order]

    def recall(self, digests: Array) -> dict[int, bytes]:
        """Return the compressed features that need no computing, by position among the digests."""
        keys = fingerprints.keys(digests)
        match_starts = np.searchsorted(self._sorted_keys, keys, "left")
        match_stops = np.searchsorted(self._sorted_keys, keys, "right")
        positions = np.flatnonzero(match_stops > match_starts)
        indices = self._order[match_starts[positions]]
        sources = np.searchsorted(self._starts, indices, "right") - 1

        recalled: dict[int, bytes] = {}
        for source in np.unique(sources):
            is_in_source = sources == source
            rows = indices[is_in_source] - self._starts[source]
            recalled |= self._read_source(source, positions[is_in_source], rows)
        return recalled

    def _read_source(self, source: int, positions: Array, rows: Array) -> dict[int, bytes]:
        """Read these rows of one file, and return each under its position.

        Whatever has been deleted, replaced or damaged is left out, and so is computed again.
        """
        path, header = self._sources[source]
        compressed = {}
        with (
            suppress(HybridNetError),
            files.open_file(path) as file,
            files.reporting_damage(path),
            self._chunk_reader(file) as read_chunk,
        ):
            if files.read_header(file) == header:
                for position, row in zip(positions, rows, strict=True):
                    with suppress(OSError, ValueError):
                        compressed[int(position)] = read_chunk(row)
        return compressed

    @contextmanager
    def _chunk_reader(self, file: files.File) -> Iterator[Callable[[int], bytes]]:
        """Yield a function that reads and checks the chunk of one row, of a store or of a part."""
        if "features" in file:
            yield chunks.RowReader(file, self._layout).chunk
            return

        checksums = files.read_array(file, "crc32s")
        ends = files.read_array(file, "ends")
        if "chunks" in file:  # In format version 3, a part holds its rows itself, end to end.
            starts = np.concatenate([[0], ends[:-1]])
            rows: IO[bytes] = BytesIO(files.read_array(file, "chunks").tobytes())
        else:
            starts = files.read_array(file, "starts")
            rows = Path(file.filename).with_suffix(ROWS_SUFFIX).open("rb")

        def read_chunk(row: int) -> bytes:
            rows.seek(starts[row])
            chunk = rows.read(ends[row] - starts[row])
            if crc32(chunk) != checksums[row]:
                raise ValueError("it fails its checksum")
            return chunk

        with rows:
            yield read_chunk
