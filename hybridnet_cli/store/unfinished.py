"""Parts of a store and checkpoints of training let a stopped job resume.

Both are complete files in a hidden folder beside the output, and are named by their content. So
jobs that write the same output can share them, and an outdated one is never used.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from hybridnet_cli.data import fingerprints
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.atomic import parts_folder, remove_abandoned
from hybridnet_cli.store.writing import Content, write_file


@contextmanager
def unfinished_work(out: Path, kind: str) -> Iterator[Path]:
    """Yield the folder for an output's files of this kind. Delete them if the block succeeds."""
    folder = parts_folder(out)
    remove_abandoned(folder)
    yield folder
    with suppress(OSError):  # Another job may be at work in it.
        for path in folder.glob(f"{kind}-*.h5"):
            path.unlink(missing_ok=True)
        folder.rmdir()


class Parts:
    """The compressed features that earlier jobs left in parts or in old stores.

    They are looked up by their image's digest. New features are written to `folder`, in parts of
    at least `size` images. `extractor` is a fingerprint.
    """

    def __init__(
        self, folder: Path, stores: list[Path], extractor: str, layout: Layout, size: int
    ) -> None:
        self.folder = folder
        self.layout = layout
        self.size = size
        self.header = files.Header("part", {}, {"extractor": extractor})

        self._sources: list[tuple[Path, files.Header]] = []
        keys_by_source = [np.empty(0, "V16")]
        for path in (*stores, *sorted(folder.glob("part-*.h5"))):
            with suppress(HybridNetError), files.open_file(path, "features", "part") as file:
                header = files.read_header(file)
                if header.parents == self.header.parents and files.has_current_algorithms(file):
                    keys_by_source.append(fingerprints.keys(files.read_array(file, "digests")))
                    self._sources.append((path, header))

        # The images of all the sources are numbered in one sequence. Each source has a start in it.
        self._starts = np.cumsum([len(keys) for keys in keys_by_source])
        all_keys = np.concatenate(keys_by_source)
        self._order = np.argsort(all_keys)
        self._sorted_keys = all_keys[self._order]

        # What `keep` has been given since it last wrote a part.
        self._new_digests: list[Array] = []
        self._new_chunks: list[bytes] = []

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
        with suppress(HybridNetError), files.open_file(path) as file, files.reporting_damage(path):
            read_chunk = self._chunk_reader(file)
            if files.read_header(file) == header:
                for position, row in zip(positions, rows, strict=True):
                    with suppress(OSError, ValueError):
                        compressed[int(position)] = read_chunk(row)
        return compressed

    def _chunk_reader(self, file: files.File) -> Callable[[int], bytes]:
        """Return a function that reads and checks the chunk of one row, of a store or of a part."""
        if "features" in file:
            return chunks.RowReader(file, self.layout).chunk

        # A part's chunks have checksums of their own, so they need not be decompressed.
        content = file["chunks"]
        bounds = [0, *files.read_array(file, "ends").tolist()]
        checksums = files.read_array(file, "crc32s")

        def read_chunk(row: int) -> bytes:
            chunk = content[bounds[row] : bounds[row + 1]].tobytes()
            if crc32(chunk) != checksums[row]:
                raise ValueError("it fails its checksum")
            return chunk

        return read_chunk

    def keep(self, digests: Array, compressed: list[bytes]) -> None:
        """Take the compressed features of more images, and write a part once there are enough."""
        self._new_digests.append(digests)
        self._new_chunks += compressed
        if len(self._new_chunks) >= self.size:
            self._write_part()

    def _write_part(self) -> None:
        digests = np.concatenate(self._new_digests)
        fingerprint = fingerprints.of_images(digests, (), self.header.parents["extractor"])
        header = replace(self.header, fingerprint=fingerprint)
        contents: dict[str, Content] = {
            "digests": digests,
            "chunks": b"".join(self._new_chunks),
            "crc32s": np.array([crc32(chunk) for chunk in self._new_chunks], np.uint32),
            "ends": np.cumsum([len(chunk) for chunk in self._new_chunks]),
        }
        write_file(self.folder / f"part-{fingerprint}.h5", header, contents)
        self._new_digests = []
        self._new_chunks = []


@dataclass(frozen=True)
class CheckpointFiles:
    """The checkpoints of training one output, with a file for each task of that training."""

    folder: Path
    header: files.Header  # of the output

    def _path(self, task: str) -> Path:
        recipe = [self.header.settings, self.header.parents, task, fingerprints.ALGORITHMS]
        return self.folder / f"checkpoint-{fingerprints.fingerprint(recipe, {})}.h5"

    def load(self, task: str) -> Parameters | None:
        """Read a task's last state, or return None if its checkpoint is missing or damaged."""
        with suppress(HybridNetError), files.open_file(self._path(task), "checkpoint") as file:
            return files.read_parameters(file, "state")
        return None

    def save(self, task: str, state: Parameters) -> None:
        """Write a task's state, in place of its last one."""
        fingerprint = fingerprints.of_parameters(state)
        header = replace(self.header, kind="checkpoint", fingerprint=fingerprint)
        write_file(self._path(task), header, {"state": state})


@contextmanager
def checkpoints_for(out: Path, header: files.Header) -> Iterator[CheckpointFiles]:
    """Keep the checkpoints of training an output, until the block has written it."""
    with unfinished_work(out, "checkpoint") as folder:
        yield CheckpointFiles(folder, header)
