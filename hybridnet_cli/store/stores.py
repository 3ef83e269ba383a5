"""Feature stores: reading one or several as rows, and writing one."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hybridnet_cli.arrays import Array, Layout
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.store import chunks, files, fingerprints
from hybridnet_cli.store.shards import Shard, in_order, shard_setting

MOST_OPEN = 128  # Files; there may be more shards than a process may have open.


@dataclass(frozen=True)
class Catalogue:
    """What a store says about its rows, apart from their features."""

    ids: Sequence[str]
    labels: Array
    digests: Array
    skipped: dict[str, str]  # by id, why an image has no row

    def header(self, extractor: str, layout: Layout, shard: Shard | None = None) -> files.Header:
        mark = fingerprints.of_images(self.digests, self.labels, extractor)
        settings = {"layout": asdict(layout)} | shard_setting(shard)
        return files.Header("features", settings, {"extractor": extractor}, mark)


def write_store(
    path: Path,
    header: files.Header,
    catalogue: Catalogue,
    rows: Iterable[bytes],
    carrier: h5py.File | None,
) -> None:
    """Write encoded rows, and a copy of the extractor that `carrier` holds."""
    with files.creating(path, header) as file:
        if carrier:
            carrier.copy("extractor", file)
        files.write_strings(file, "ids", catalogue.ids)
        files.write_labels(file, catalogue.labels)
        files.write_array(file, "digests", catalogue.digests)
        if catalogue.skipped:
            files.write_strings(file, "skipped/ids", list(catalogue.skipped))
            files.write_strings(file, "skipped/reasons", list(catalogue.skipped.values()))
        chunks.write_features(file, len(catalogue.digests), rows, _layout(header))


def _layout(header: files.Header) -> Layout:
    return Layout.restore(header.settings["layout"])


class Store(AbstractContextManager["Store"]):
    """One or more stores from the same extractor, read as one. Shards fall into their order."""

    def __init__(self, paths: Sequence[Path], whole: bool = True) -> None:
        """Unless the sets of shards must be `whole`, any of them will do."""
        self.name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        headers, counts = [], []
        for path in paths:
            with files.open_file(path, "features") as file, files.blaming(path, "features"):
                headers.append(files.read_header(file))
                self.layout = _layout(headers[-1])
                counts.append(len(file["features"]))
                if file["features"].chunks != (1, self.layout.size):
                    raise ValueError("it is not chunked one row at a time")
        marks = [header.parents["extractor"] for header in headers]
        self.extractor = max(dict.fromkeys(marks), key=marks.count)
        for path, mark in zip(paths, marks, strict=True):
            require_extractor(path, mark, paths[marks.index(self.extractor)], self.extractor)
        order = in_order(paths, headers, whole)
        self.paths, self.headers = [paths[n] for n in order], [headers[n] for n in order]
        self._starts = np.cumsum([0, *(counts[n] for n in order)])

    @cached_property
    def _opened(self) -> Any:
        return lru_cache(MOST_OPEN)(self._open)

    def _open(self, number: int) -> tuple[h5py.File, h5py.h5d.DatasetID]:
        file = files.open_file(self.paths[number], "features")
        if files.read_header(file) != self.headers[number]:
            raise HybridNetError(f"{file.filename}: it was replaced while it was being read")
        return file, file["features"].id

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the files anew."""
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def __exit__(self, *_: object) -> None:
        self._opened.cache_clear()

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def carrier(self) -> h5py.File:
        """The first file, which in a whole store has the extractor."""
        return self._opened(0)[0]

    def _files(self) -> Iterable[h5py.File]:
        return (self._opened(number)[0] for number in range(len(self.paths)))

    def ids(self) -> list[str]:
        return [name for file in self._files() for name in files.read_strings(file, "ids")]

    def labels(self) -> Array:
        return np.concatenate([files.read_labels(f, len(f["features"])) for f in self._files()])

    def digests(self) -> Array:
        return np.concatenate([files.read_array(file, "digests") for file in self._files()])

    def skipped(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in self._files():
            if "skipped" in file:
                ids, reasons = (
                    files.read_strings(file, f"skipped/{n}") for n in ("ids", "reasons")
                )
                found.update(zip(ids, reasons, strict=True))
        return found

    def fingerprint(self) -> str:
        return fingerprints.of_images(self.digests(), self.labels(), self.extractor)

    def _places(self, rows: Array) -> Iterable[tuple[int, int]]:
        owners = np.searchsorted(self._starts, rows, "right") - 1
        return zip(owners.tolist(), (rows - self._starts[owners]).tolist(), strict=True)

    def encoded(self, rows: Array) -> Iterable[bytes]:
        """These rows' chunks, as they lie in the files."""
        for owner, row in self._places(rows):
            with files.blaming(self.paths[owner], f"row {row} of /features"):
                chunk = chunks.read_chunk(self._opened(owner)[1], row)
            yield chunk

    def read(self, rows: Array) -> Array:
        out = np.empty((len(rows), self.layout.size), self.layout.dtype)
        for target, (owner, row) in zip(out, self._places(rows), strict=True):
            with files.blaming(self.paths[owner], f"row {row} of /features"):
                chunks.decode(chunks.read_chunk(self._opened(owner)[1], row), target)
            if not self.layout.counts and not np.isfinite(target).all():
                raise HybridNetError(
                    f"{self.paths[owner]}: row {row} of /features has values that are "
                    "NaN or infinite; extract it again with --force"
                )
        return out


def require_extractor(store: Path | str, found: str, other: Path | str, wanted: str) -> None:
    """Refuse a store that was not made with the extractor of another file."""
    if found != wanted:
        raise HybridNetError(
            f"{store}: it was extracted with other filters ({found[:12]}) than those of "
            f"{other} ({wanted[:12]}); extract it again with the same --filters"
        )
