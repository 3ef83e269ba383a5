"""Feature stores: reading one or several as rows, and writing one."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np

from hybridnet_cli.arrays import Array, Layout
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.store import chunks, files, fingerprints


@dataclass(frozen=True)
class Catalogue:
    """What a store says about its rows, apart from their features."""

    ids: Sequence[str]
    labels: Array
    digests: Array
    skipped: dict[str, str]  # by id, why an image has no row

    def header(self, extractor: str, layout: Layout) -> files.Header:
        mark = fingerprints.of_images(self.digests, self.labels, extractor)
        return files.Header("features", {"layout": asdict(layout)}, {"extractor": extractor}, mark)


def write_store(
    path: Path,
    header: files.Header,
    catalogue: Catalogue,
    rows: Iterable[bytes],
    carrier: h5py.File,
) -> None:
    """Write encoded rows, and a copy of the extractor that `carrier` holds."""
    with files.creating(path, header) as file:
        carrier.copy("extractor", file)
        files.write_strings(file, "ids", catalogue.ids)
        files.write_labels(file, catalogue.labels)
        files.write_array(file, "digests", catalogue.digests)
        if catalogue.skipped:
            files.write_strings(file, "skipped/ids", list(catalogue.skipped))
            files.write_strings(file, "skipped/reasons", list(catalogue.skipped.values()))
        count = len(catalogue.digests)
        write = chunks.create_features(file, count, Layout(**header.settings["layout"])).id
        for row, chunk in zip(range(count), rows, strict=True):
            write.write_direct_chunk((row, 0), chunk)


class Store(AbstractContextManager["Store"]):
    """One or more stores from the same extractor, read as one."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        self.files = [files.open_file(path, "features") for path in paths]
        self.extractor = files.extractor_fingerprint(self.files[0])
        for file in self.files:
            require_extractor(file, self.files[0])
            with files.blaming(file.filename, "features"):
                self.layout = Layout(**files.read_header(file).settings["layout"])
                if file["features"].chunks != (1, self.layout.size):
                    raise ValueError("it is not chunked one row at a time")
        self._features = [file["features"].id for file in self.files]
        self._starts = np.cumsum([0, *(each.shape[0] for each in self._features)])

    def __exit__(self, *_: object) -> None:
        for file in self.files:
            file.close()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def ids(self) -> list[str]:
        return [name for file in self.files for name in files.read_strings(file, "ids")]

    def labels(self) -> Array:
        return np.concatenate([files.read_labels(f, len(f["features"])) for f in self.files])

    def digests(self) -> Array:
        return np.concatenate([files.read_array(file, "digests") for file in self.files])

    def skipped(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in self.files:
            if "skipped" in file:
                ids, reasons = (
                    files.read_strings(file, f"skipped/{n}") for n in ("ids", "reasons")
                )
                found.update(zip(ids, reasons, strict=True))
        return found

    def fingerprint(self) -> str:
        return fingerprints.of_images(self.digests(), self.labels(), self.extractor)

    def read(self, rows: Array) -> Array:
        out = np.empty((len(rows), self.layout.size), self.layout.dtype)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        for target, owner, row in zip(out, owners, rows - self._starts[owners], strict=True):
            try:
                chunks.decode(self._features[owner].read_direct_chunk((row, 0))[1], target)
            except Exception:
                with files.blaming(self.files[owner].filename, f"row {row} of /features"):
                    raise
            if not self.layout.counts and not np.isfinite(target).all():
                raise HybridNetError(
                    f"{self.files[owner].filename}: row {row} of /features has values that are "
                    "NaN or infinite; extract it again with --force"
                )
        return out


def require_extractor(store: h5py.File, other: h5py.File) -> None:
    """Refuse a store that was not made with the extractor of another file."""
    found, wanted = files.extractor_fingerprint(store), files.extractor_fingerprint(other)
    if found != wanted:
        raise HybridNetError(
            f"{store.filename}: it was extracted with other filters ({found[:12]}) than those of "
            f"{other.filename} ({wanted[:12]}); extract it again with --filters {other.filename}"
        )
