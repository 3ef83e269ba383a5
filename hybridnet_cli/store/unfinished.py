"""The finished work of an unfinished output: parts of a store, and checkpoints of training.

Both are whole files in a hidden folder beside the output, named by their content. So jobs that
write one output can share them, and nothing stale can match.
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
    """The folder of an output's files of this kind, which go once the block has finished it."""
    folder = parts_folder(out)
    remove_abandoned(folder)
    yield folder
    with suppress(OSError):  # Another job may be at work in it.
        for path in folder.glob(f"{kind}-*.h5"):
            path.unlink(missing_ok=True)
        folder.rmdir()


class Parts:
    """Encoded rows by their image's digest, from the parts of earlier runs and from old stores."""

    def __init__(
        self, folder: Path, stores: list[Path], extractor: str, layout: Layout, size: int
    ) -> None:
        self.folder, self.layout, self.size = folder, layout, size
        self.header = files.Header("part", {}, {"extractor": extractor})
        self._sources: list[tuple[Path, files.Header]] = []
        tables = [np.empty(0, "V16")]
        for path in (*stores, *sorted(folder.glob("part-*.h5"))):
            with suppress(HybridNetError), files.open_file(path, "features", "part") as file:
                header = files.read_header(file)
                if header.parents == self.header.parents and files.has_current_algorithms(file):
                    tables.append(fingerprints.keys(files.read_array(file, "digests")))
                    self._sources.append((path, header))
        keys = np.concatenate(tables)
        self._starts, self._order = np.cumsum(list(map(len, tables))), np.argsort(keys)
        self._keys = keys[self._order]
        self._digests: list[Array] = []
        self._rows: list[bytes] = []

    def recall(self, digests: Array) -> dict[int, bytes]:
        """By place among the digests, the rows that need no computing."""
        keys = fingerprints.keys(digests)
        at = np.searchsorted(self._keys, keys)
        places = np.flatnonzero(np.searchsorted(self._keys, keys, "right") > at)
        rows = self._order[at[places]]
        owners = np.searchsorted(self._starts, rows, "right") - 1
        recalled = {}
        for owner in np.unique(owners):
            (path, header), in_file = self._sources[owner], owners == owner
            # What has gone, changed or been damaged is computed anew.
            with (
                suppress(HybridNetError),
                files.open_file(path) as file,
                files.reporting_damage(path),
            ):
                read = self._reader_of(file)
                if files.read_header(file) == header:
                    for place, row in zip(places[in_file], rows[in_file], strict=True):
                        with suppress(OSError, ValueError):
                            recalled[int(place)] = read(row - self._starts[owner])
        return recalled

    def _reader_of(self, file: files.File) -> Callable[[int], bytes]:
        """A part's chunks have checksums of their own, so they need no inflating."""
        if "features" in file:
            return chunks.RowReader(file, self.layout).chunk
        content, bounds = file["chunks"], [0, *files.read_array(file, "ends").tolist()]
        checksums = files.read_array(file, "crc32s")

        def read(row: int) -> bytes:
            if crc32(chunk := content[bounds[row] : bounds[row + 1]].tobytes()) != checksums[row]:
                raise ValueError("it fails its checksum")
            return chunk

        return read

    def keep(self, digests: Array, rows: list[bytes]) -> None:
        """Take new rows, and write a part once there are enough."""
        self._digests.append(digests)
        self._rows += rows
        if len(self._rows) >= self.size:
            digests = np.concatenate(self._digests)
            fingerprint = fingerprints.of_images(digests, (), self.header.parents["extractor"])
            header = replace(self.header, fingerprint=fingerprint)
            contents: dict[str, Content] = {
                "digests": digests,
                "chunks": b"".join(self._rows),
                "crc32s": np.array(list(map(crc32, self._rows)), np.uint32),
                "ends": np.cumsum(list(map(len, self._rows))),
            }
            write_file(self.folder / f"part-{fingerprint}.h5", header, contents)
            self._digests, self._rows = [], []


@dataclass(frozen=True)
class CheckpointFiles:
    folder: Path
    header: files.Header  # of the output

    def _path(self, task: str) -> Path:
        recipe = [self.header.settings, self.header.parents, task, fingerprints.ALGORITHMS]
        return self.folder / f"checkpoint-{fingerprints.fingerprint(recipe, {})}.h5"

    def load(self, task: str) -> Parameters | None:
        with suppress(HybridNetError), files.open_file(self._path(task), "checkpoint") as file:
            return files.read_parameters(file, "state")
        return None

    def save(self, task: str, state: Parameters) -> None:
        fingerprint = fingerprints.of_parameters(state)
        header = replace(self.header, kind="checkpoint", fingerprint=fingerprint)
        write_file(self._path(task), header, {"state": state})


@contextmanager
def checkpoints_for(out: Path, header: files.Header) -> Iterator[CheckpointFiles]:
    """Keep the checkpoints of training an output, until the block has written it."""
    with unfinished_work(out, "checkpoint") as folder:
        yield CheckpointFiles(folder, header)
